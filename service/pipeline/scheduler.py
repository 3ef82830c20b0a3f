"""Dynamic batching. An idle detector takes what is waiting at once: nothing waits on a timer."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

from yoloserve.engines.errors import EngineError
from yoloserve.plugins.errors import CudaError

from ..query import Query
from ..results import Found

log = logging.getLogger(__name__)

BATCH_PIXELS = 48_000_000  # bounds the GPU memory that a batch of large JPEGs is decoded into


@dataclass(slots=True)
class Job:
    source: Any  # the network's input planes, or a JPEG for the GPU's decoder
    width: int
    height: int
    query: Query
    seconds: dict[str, float] = field(default_factory=dict)
    future: Future[Found] = field(default_factory=Future)
    queued: float = field(default_factory=time.perf_counter)


class Lane(Protocol):
    """One batch at a time, on a thread of its own. It sees to each job's future."""

    def process(self, jobs: Sequence[Job]) -> None: ...


class Batcher:
    def __init__(
        self, lanes: Sequence[Lane], sizes: Sequence[int], on_batch: Callable[[int], None]
    ) -> None:
        self._sizes, self._on_batch = sizes, on_batch
        self._waiting: deque[Job] = deque()
        self._changed = threading.Condition()
        self._busy_since: dict[int, float] = {}
        self._closed = False
        self._fault: Exception | None = None
        self._threads = [
            threading.Thread(target=self._work, args=[lane], name="lane", daemon=True)
            for lane in lanes
        ]
        for thread in self._threads:
            thread.start()

    def put(self, *jobs: Job) -> None:
        with self._changed:
            if self._closed:
                raise EngineError("the detector is closed")
            self._waiting.extend(jobs)
            self._wake()

    def check_health(self, patience: float) -> None:
        """Raise if the GPU has failed, or a batch has taken more than `patience` seconds."""
        if self._fault:
            raise EngineError(f"inference has failed: {self._fault}")
        if any(time.perf_counter() - since > patience for since in [*self._busy_since.values()]):
            raise EngineError(f"a batch has been running for over {patience:g} s")

    def close(self) -> None:
        """Finish what is waiting, then end the threads."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _worth_taking(self) -> bool:
        """While one lane works, another starts only for half a batch: small ones cost too much."""
        enough = self._sizes[-1] / 2 if self._busy_since else 1
        return self._closed or len(self._waiting) >= enough

    def _take(self) -> list[Job]:
        with self._changed:
            self._busy_since.pop(threading.get_ident(), None)
            self._changed.wait_for(self._worth_taking)
            # The nearest size: a batch is padded only if that wastes less than it leaves behind.
            size = min(self._sizes, key=lambda size: abs(size - len(self._waiting)))
            jobs: list[Job] = []
            pixels = 0
            while self._waiting and len(jobs) < size and pixels < BATCH_PIXELS:
                jobs.append(self._waiting.popleft())
                pixels += jobs[-1].width * jobs[-1].height
            if jobs:
                self._busy_since[threading.get_ident()] = time.perf_counter()
            self._wake()
            return jobs

    def _wake(self) -> None:
        if self._worth_taking():
            self._changed.notify()

    def _work(self, lane: Lane) -> None:
        while taken := self._take():
            if jobs := [job for job in taken if job.future.set_running_or_notify_cancel()]:
                self._process(lane, jobs)

    def _process(self, lane: Lane, jobs: Sequence[Job]) -> None:
        started = time.perf_counter()
        for job in jobs:
            job.seconds["queue"] = started - job.queued
        try:
            self._on_batch(len(jobs))
            lane.process(jobs)
        except Exception as error:
            log.exception("a batch of %d failed", len(jobs))
            if isinstance(error, CudaError | EngineError):
                self._fault = error
            for job in jobs:
                if not job.future.done():
                    job.future.set_exception(error)
