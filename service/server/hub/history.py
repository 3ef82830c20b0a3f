"""The store as the hub uses it: nothing here holds up the event loop."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from ...settings import Settings
from ...store.address import store_url
from ...store.database import StoreAway
from ...store.records import Batch, HostEnded, NewEvent, Receipt, StoreState
from ...store.spool import spool_path
from ...store.store import Store
from ...store.writer import Writer
from ..condition import Condition

READ_SECONDS = 8  # less than a replica waits for the hub
CLOSE_SECONDS = 5
LOG_SECONDS = 1  # for Ray to pass the last lines on, before it ends

Result = TypeVar("Result")


class History:
    """Use it on the hub's loop."""

    def __init__(self, server: str) -> None:
        """`server` names this cluster's application among all that may share the store."""
        self._server, self._loop = server, asyncio.get_running_loop()
        self.writer: Writer | None = None  # until a launch has brought the settings
        self._wanted: dict[str, frozenset[str]] = {}  # leases, by who wants them
        self._unsent: dict[str, int] = {}  # by host, as is the next
        self._lost: dict[str, int] = {}
        self._ended: list[HostEnded] = []  # a restarted hub may hear of it before it has a writer
        self._changed = Condition()
        # Not the loop's own threads, which a store that hangs would use up.
        self._readers = ThreadPoolExecutor(4, "store-reader")
        self._saver = ThreadPoolExecutor(1, "store-settings")

    def configure(self, settings: Settings) -> None:
        url = store_url(settings.store, settings.port)
        if self.writer is None:
            spool = spool_path(url, settings.port)
            self.writer = Writer(
                Store(url), self._server, settings.keep_days, self._on_change, spool
            )
        elif url != self.writer.store.database.url:
            before, self.writer.store = self.writer.store, Store(url)
            self._readers.submit(before.database.close)
        self.writer.keep_days = settings.keep_days
        self._queue_ended()
        self._changed.notify()  # the writer's first step may hang

    async def read(self, function: Callable[..., Result], *arguments: object) -> Result:
        """As in `read(Store.events, query)`. Raises `StoreAway`, which a client gets as a 503."""
        return await self._call(self._readers, function, *arguments)

    async def save_camera_settings(self, changes: Mapping[str, Any]) -> None:
        """On one thread, or a save that has timed out could end after a later one, and undo it."""
        await self._call(self._saver, Store.save_camera_settings, changes)

    @property
    def state(self) -> StoreState:
        error, waiting = (self.writer.error, self.writer.waiting) if self.writer else (None, 0)
        waiting += sum(self._unsent.values())
        return StoreState("away" if error else "ok", error, waiting, sum(self._lost.values()))

    def receive(self, host: str, batch: Batch) -> Receipt:
        if self.writer is None:
            return Receipt(0, 0)
        receipt = self.writer.receive(host, batch)
        refused = sum(number > receipt.received for number, _ in batch.records)
        self._unsent[host], self._lost[host] = batch.unsent + refused, batch.lost
        return receipt

    def end_host(self, host: str, cause: str) -> None:
        """Close the entries and begin the outages that it has left."""
        self._lost[host] = self._lost.get(host, 0) + self._unsent.pop(host, 0)
        self._ended.append(HostEnded(host, cause))
        self._queue_ended()

    def append(self, event: NewEvent) -> None:
        """One that no host has seen. While the store is away, it waits in this process alone."""
        assert self.writer
        self.writer.append(event)

    @property
    def last_id(self) -> int:
        """Of the newest event that is known to be committed."""
        return self.writer.last_id if self.writer else 0

    async def wait_for(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        """The condition is tried after each of the writer's steps, so twice a second or more."""
        return await self._changed.wait_for(condition, seconds)

    async def started(self) -> Writer:
        while self.writer is None:
            await self._changed.wait()
        return self.writer

    async def next_step(self) -> Writer:
        """Returns after the writer's next step, or in a second if that hangs."""
        writer = await self.started()
        await self._changed.wait(1)
        return writer

    def want(self, user: str, leases: Iterable[str]) -> None:
        """In place of those that this user wanted before. A name with no colon is a camera's."""
        assert self.writer
        self._wanted[user] = frozenset(leases)
        self.writer.want(frozenset().union(*self._wanted.values()))

    def holds(self, lease: str) -> bool:
        """Of the servers that share a store and want this lease, the newest holds it."""
        return self.writer is not None and lease in self.writer.leases.held

    async def close(self) -> None:
        if self.writer:
            await asyncio.to_thread(self.writer.close, CLOSE_SECONDS)
            if self.writer.waiting:  # the log says what has become of those
                await asyncio.sleep(LOG_SECONDS)

    async def _call(
        self, threads: ThreadPoolExecutor, function: Callable[..., Result], *arguments: object
    ) -> Result:
        try:
            async with asyncio.timeout(READ_SECONDS):
                store = (await self.started()).store
                return await self._loop.run_in_executor(threads, function, store, *arguments)
        except TimeoutError:
            raise StoreAway(f"it has not answered in {READ_SECONDS} s") from None

    def _queue_ended(self) -> None:
        while self.writer and self._ended:
            self.writer.append(self._ended.pop(0))

    def _on_change(self) -> None:
        """On the writer's thread."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._changed.notify)
