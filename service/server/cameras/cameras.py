"""A replica's part: it reads the cameras that it has leases for, and answers for all of them."""

import asyncio
import os
import socket
import uuid
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import orjson

from ...errors import NotFound, Unavailable
from ...pipeline.local import LocalPipeline
from ...video.cameras.camera import Camera
from ...video.cameras.config import CameraConfig
from ...video.cameras.observer import Preview
from ...video.cameras.status import Status
from ...video.frames import FrameResult
from ..metrics import exposition
from .listeners import Listeners
from .metrics import camera_families
from .switchboard import MOST_EVENTS, Event, PreviewOrder, Report, Switchboard

REPORT_SECONDS = 1.0  # it reports this often with nothing new, which renews its leases
GATHER_SECONDS = 0.02  # and at most this often, so that one call carries many cameras' frames
LEAVE_SECONDS = 2.0


class Cameras:
    """Use it on the event loop, but for making it."""

    def __init__(
        self, configs: Mapping[str, CameraConfig], find_pipeline: Callable[[str], LocalPipeline]
    ) -> None:
        self.configs = configs
        self._find_pipeline = find_pipeline
        self._replica = uuid.uuid4().hex
        self._running: dict[str, Camera] = {}
        self._stopped: dict[str, Status] = {}  # since the last report
        self._events: deque[Event] = deque(maxlen=MOST_EVENTS)  # the cameras' threads add to it
        self._wanted: frozenset[str] = frozenset()
        self._has_news = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._painters = ThreadPoolExecutor(2, "preview")
        self._is_leaving = False
        self.listeners = Listeners(on_change=self._has_news.set)

    def start(self, switchboard: Switchboard, is_draining: Callable[[], bool]) -> None:
        """Once `is_draining`, it hands its cameras over and ends its event streams."""
        self._switchboard, self._loop = switchboard, asyncio.get_running_loop()
        self._spawn(self._keep_reporting(is_draining))
        self._spawn(self._keep_fetching_mail())

    async def close(self) -> None:
        self._is_leaving = True
        self._has_news.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=LEAVE_SECONDS)

    # What the routes ask.

    def require(self, name: str) -> None:
        if name not in self.configs:
            raise NotFound(f"there is no camera {name[:100]!r}; GET /cameras lists them")

    async def statuses(self) -> dict[str, Status]:
        return await self._switchboard.statuses(list(self.configs)) if self.configs else {}

    async def preview(self, name: str, boxes: bool, width: int | None) -> Preview:
        self.require(name)
        ask = self._draw if name in self._running else self._switchboard.preview
        if preview := await ask(name, boxes, width):
            return preview
        raise Unavailable(f"the camera {name} has no picture yet; GET /cameras gives its state")

    async def scrape(self) -> bytes:
        """The cameras' part of /metrics. The rest is given even while this cannot be."""
        with suppress(Unavailable):
            if statuses := await self.statuses():
                return exposition(camera_families(statuses))
        return b""

    # What it tells the switchboard.

    async def _keep_reporting(self, is_draining: Callable[[], bool]) -> None:
        while not (self._is_leaving or is_draining()):
            self._has_news.clear()
            with suppress(Unavailable):  # the cameras go on while Ray restarts the switchboard
                self._follow_leases(await self._switchboard.report(self._replica, self._report()))
            await asyncio.sleep(GATHER_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), REPORT_SECONDS)
        self._is_leaving = True
        self._follow_leases({})
        self.listeners.close()
        with suppress(Unavailable):
            await self._switchboard.leave(self._replica, self._report())

    def _report(self) -> Report:
        events = [self._events.popleft() for _ in range(len(self._events))]
        # After the events, so that no event is newer than its camera's status.
        statuses = self._stopped | {name: camera.status for name, camera in self._running.items()}
        self._stopped = {}
        offers = frozenset(
            name
            for name, config in self.configs.items()
            if not config.is_device or os.path.exists(config.address)
        )
        return Report(socket.gethostname(), offers, statuses, events, self.listeners.cameras)

    def _follow_leases(self, leases: Mapping[str, Status]) -> None:
        for name in self._running.keys() - leases.keys():
            camera = self._running.pop(name)
            camera.stop()
            self._stopped[name] = camera.status
            self._has_news.set()
        for name in leases.keys() - self._running.keys():
            on_result = partial(self._on_result, name)
            camera = Camera(self.configs[name], self._find_pipeline, on_result, leases[name])
            self._running[name] = camera
            self._has_news.set()

    def _on_result(self, name: str, result: FrameResult) -> None:
        """On the camera's thread. A count is reported at once, so that a crash does not lose it."""
        is_wanted = name in self._wanted and name in self._running
        if is_wanted:
            self._events.append((name, orjson.dumps(result.to_json())))
        if (is_wanted or result.events) and not self._has_news.is_set():
            self._loop.call_soon_threadsafe(self._has_news.set)

    # What the switchboard tells it.

    async def _keep_fetching_mail(self) -> None:
        while not self._is_leaving:
            try:
                mail = await self._switchboard.fetch_mail(self._replica, self._wanted)
            except Unavailable:
                await asyncio.sleep(REPORT_SECONDS)
                continue
            self._wanted = mail.wanted
            for name, frame in mail.events:
                self.listeners.publish(name, frame)
            for order in mail.orders:
                self._spawn(self._deliver(order))

    async def _deliver(self, order: PreviewOrder) -> None:
        preview = await self._draw(order.camera, order.boxes, order.width)
        with suppress(Unavailable):
            await self._switchboard.deliver(order.ticket, preview)

    async def _draw(self, name: str, boxes: bool, width: int | None) -> Preview | None:
        if (camera := self._running.get(name)) is None:
            return None
        return await self._loop.run_in_executor(self._painters, camera.preview, boxes, width)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
