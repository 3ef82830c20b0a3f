"""What a replica, a GPU's worker and a camera host have in common: models, metrics and the hub."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from yoloserve.engines.errors import EngineError

from ..errors import Unavailable
from ..settings import Settings
from .cameras.watcher import follow_cameras_file
from .hub.messages import HUB, Call, Heartbeat, Identity, Orders, RosterState
from .metrics import Metrics
from .models import Models
from .rollout.transfer import HubCalls
from .worker.wire import WorkerAddress

ASK_SECONDS = 10  # that a request waits for a hub that is restarting
LEAVE_SECONDS = 2
CHECK_SECONDS = 0.5
METRICS_EVERY = 5  # heartbeats; unasked too, so that a member that dies loses few counts
# A host sends its frames at most this often, several together. With a message for each frame, the
# worker's one thread would spend its time on sockets, and leave the GPU idle.
FRAME_LINGER_SECONDS = 0.015


class Member:
    """Make it and use it on the process's event loop."""

    def __init__(
        self, identity: Identity, settings: Settings, call: Call, scratch: Callable[[], Path]
    ) -> None:
        """`scratch` gives a private folder on this node."""
        self.identity, self.settings, self.call = identity, settings, call
        self.metrics = Metrics()
        self.orders, self.roster = Orders(), RosterState()
        self.on_orders: Callable[[], None] = lambda: None
        self.address = ""  # these three are for the next heartbeat
        self.is_changing = False
        self.listening: frozenset[str] = frozenset()
        loop = asyncio.get_running_loop()
        worker = None
        if identity.gpu and identity.role != "worker":
            linger = FRAME_LINGER_SECONDS if identity.role == "host" else 0
            worker = WorkerAddress(lambda: self.orders.worker_address, loop, linger)
        self.models = Models(
            settings, self.metrics, HubCalls(identity, call, loop, scratch), worker
        )
        self._has_news = asyncio.Event()
        self._watching: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Returns once it has the models that the others serve."""
        self._heartbeats = asyncio.create_task(self._keep_sending_heartbeats())
        await asyncio.to_thread(self.models.start)
        if self.settings.watch and (file := self.settings.cameras_file):
            own = self.identity, self.settings, self.models, self.call
            self._watching = asyncio.create_task(follow_cameras_file(file, *own))

    def send_heartbeat(self) -> None:
        self._has_news.set()

    async def ask(self, method: str, *arguments: object) -> Any:
        """Call the hub for a client, who should not wait long."""
        try:
            return await asyncio.wait_for(self.call(HUB, method, *arguments), ASK_SECONDS)
        except TimeoutError:
            raise Unavailable("the server's hub is restarting; try again") from None

    async def run_until_stopped(self, check: Callable[[], None] = lambda: None) -> None:
        """Raises if the models have failed, as only a new process gets a sound CUDA context."""
        while not self.orders.stop:
            self.check_health()
            check()
            await asyncio.sleep(CHECK_SECONDS)

    def check_health(self) -> None:
        if self._heartbeats.done():
            raise EngineError(f"it cannot report to the hub: {self._heartbeats.exception()}")
        self.models.check_health()

    async def close(self) -> None:
        self.models.stop()
        self._heartbeats.cancel()
        if self._watching:
            self._watching.cancel()
        with suppress(TimeoutError, Unavailable):
            leaving = self.call(HUB, "leave", self.identity.name, self.metrics.snapshot())
            await asyncio.wait_for(leaving, LEAVE_SECONDS)

    async def _keep_sending_heartbeats(self) -> None:
        hub, scraped = partial(self.call, HUB), 0
        for count in itertools.count():
            is_due = scraped != self.orders.scrape or count % METRICS_EVERY == 0
            scraped, metrics = self.orders.scrape, self.metrics.snapshot() if is_due else None
            own = (self.models.fallbacks(), self.address, self.listening, self.roster.number)
            self._has_news.clear()
            heartbeat = Heartbeat(
                self.identity, self.orders.revision, metrics, *own, self.is_changing
            )
            reply = asyncio.ensure_future(hub("heartbeat", heartbeat))
            news = asyncio.ensure_future(self._has_news.wait())
            await asyncio.wait([reply, news], return_when=asyncio.FIRST_COMPLETED)
            news.cancel()
            if not reply.done():
                continue
            if (orders := reply.result()) is None:
                await hub("configure", self.identity.launch, self.settings, (), self.roster)
            elif orders.is_settled:
                self.orders = orders
                if orders.roster:
                    self.roster, self.is_changing = orders.roster, self.identity.role == "host"
                self.on_orders()
            else:
                self.orders = replace(self.orders, revision=orders.revision)
