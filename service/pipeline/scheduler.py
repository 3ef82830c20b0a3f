"""Dynamic batching. An idle worker takes what is waiting at once: nothing waits on a timer."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from yoloserve.engines.errors import EngineError
from yoloserve.plugins.errors import CudaError, OutOfGpuMemory

from .job import Job
from .turns import Turns

log = logging.getLogger(__name__)


class PartOfJob(Protocol):
    job: Job


T = TypeVar("T", bound=PartOfJob)


class Scheduler(Generic[T]):
    """Hands batches of items to workers, each of which has a thread. Requests take turns."""

    def __init__(
        self,
        name: str,
        workers: Sequence[Callable[[list[T]], None]],
        batch_sizes: Sequence[int],
        least_when_busy: int = 1,
    ) -> None:
        """While one worker is busy, another starts only for `least_when_busy` items.

        A small batch costs more for each item, and by waiting it grows.
        """
        self._least_when_busy = least_when_busy
        self._batch_sizes = batch_sizes
        self._waiting = Turns[T]()
        self._changed = threading.Condition()
        self._busy_since: dict[int, float] = {}  # by thread
        self._holds = 0
        self._overdue = False  # the items that wait have sat through the end of a hold
        self._closed = False
        self._fault: Exception | None = None
        self._threads = [
            threading.Thread(target=self._work, args=[worker], name=name, daemon=True)
            for worker in workers
        ]
        for thread in self._threads:
            thread.start()

    def put(self, items: Iterable[T]) -> None:
        with self._changed:
            for item in items:
                self._waiting.put(item.job.request, item)
            self._wake()

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Let a small batch wait and grow until this block ends. The next stage is busy anyway.

        Each batch takes the interpreter's lock from the HTTP server several times.
        """
        with self._changed:
            self._holds += 1
        try:
            yield
        finally:
            with self._changed:
                self._holds -= 1
                self._overdue = bool(self._waiting)
                self._wake()

    def note_failure(self, error: Exception) -> None:
        """One that leaves the device unusable fails the health check from now on."""
        if isinstance(error, CudaError | EngineError) and not isinstance(error, OutOfGpuMemory):
            self._fault = error

    def check_health(self, patience: float) -> None:
        """Raise if the GPU has failed, or a batch has taken more than `patience` seconds."""
        if self._fault:
            raise EngineError(f"inference has failed: {self._fault}")
        if any(time.perf_counter() - since > patience for since in list(self._busy_since.values())):
            raise EngineError(f"a batch has been running for over {patience:g} s")

    def close(self) -> None:
        """Finish what is waiting, then end the threads."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self, worker: Callable[[list[T]], None]) -> None:
        while batch := self._take():
            self._run(worker, batch)
            del batch  # or its pictures would be held while this thread is idle

    def _take(self) -> list[T]:
        """The next batch, or none once the scheduler is closed and empty."""
        batch: list[T] = []
        with self._changed:
            self._busy_since.pop(threading.get_ident(), None)
            while not batch and (self._waiting or not self._closed):
                self._changed.wait_for(self._worth_taking)
                # The nearest size: a batch is padded if that wastes less than it leaves behind.
                waiting = len(self._waiting)
                size = min(self._batch_sizes, key=lambda size: abs(size - waiting))
                batch = self._take_live(size)
                self._overdue = False
            if batch:
                self._busy_since[threading.get_ident()] = time.perf_counter()
            self._wake()
        return batch

    def _take_live(self, most: int) -> list[T]:
        """Items of jobs that were cancelled, or have failed, are dropped on the way."""
        batch: list[T] = []
        while self._waiting and len(batch) < most:
            item = self._waiting.take()
            if not item.job.future.done():
                batch.append(item)
        return batch

    def _worth_taking(self) -> bool:
        can_wait = self._busy_since or (self._holds and not self._overdue)
        enough = self._least_when_busy if can_wait else 1
        return self._closed or len(self._waiting) >= enough

    def _wake(self) -> None:
        if self._worth_taking():
            self._changed.notify()

    def _run(self, worker: Callable[[list[T]], None], batch: list[T]) -> None:
        try:
            worker(batch)
        except Exception as error:
            log.exception("a batch of %d failed", len(batch))
            self.note_failure(error)
            for item in batch:
                item.job.fail(error)
