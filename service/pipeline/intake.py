"""Decides when an image may be decoded, and has the CPU's threads for that.

Decoding runs ahead of the network, so the decoded pictures need a bound. Images wait in queues by
how costly they are. Each queue has its own bound and threads, so costly ones cannot delay the rest.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from yoloserve.engines.cores import available_cores

from .job import Job
from .turns import Turns

SMALL, LARGE = 2_500_000, 16_000_000  # pixels; a 1080p frame is small
QUEUE_BYTES = 256 << 20  # of decoded pictures, for each queue


@dataclass(slots=True)
class _Waiting:
    job: Job
    size: int
    start: Callable[[], None] | None  # holds the upload, so it is dropped once it is of no use

    def drop(self, _: object) -> None:
        self.start = None


class DecodeQueue:
    """Lets jobs in by turns while there is room. A job keeps its room until it has ended."""

    def __init__(self, threads: ThreadPoolExecutor, most_images: int) -> None:
        self._threads = threads
        self._most_images = most_images
        self._waiting = Turns[_Waiting]()
        self._images = self._bytes = 0  # of the jobs that were let in
        self._letting_in: set[int] = set()  # threads
        self._lock = threading.Lock()

    def put(self, job: Job, size: int, start: Callable[[], None]) -> None:
        """`size` is the bytes that it will hold. `start` is called on any thread, so is quick."""
        entry = _Waiting(job, size, start)
        with self._lock:
            self._waiting.put(job.request, entry)
        self._let_in()
        if entry.start:  # it has to wait, and may be cancelled long before its turn
            job.future.add_done_callback(entry.drop)

    def run(self, job: Job, step: Callable[..., None], *arguments: object) -> None:
        """Attempt a step of the job on one of this queue's threads."""
        if not job.future.done():  # with no job left, the threads may have been ended
            self._threads.submit(job.attempt, step, *arguments)

    def _let_in(self) -> None:
        # A job that ends as it starts calls this again. A full queue of them would overflow the
        # stack, so that call leaves the work to the loop that is running.
        if (thread := threading.get_ident()) in self._letting_in:
            return
        self._letting_in.add(thread)
        try:
            while entry := self._next():
                self._start(entry)
        finally:
            self._letting_in.remove(thread)

    def _start(self, entry: _Waiting) -> None:
        entry.job.future.add_done_callback(partial(self._leave, entry.size))
        start, entry.start = entry.start, None
        try:
            if start:
                start()
        except Exception as error:
            entry.job.fail(error)

    def _next(self) -> _Waiting | None:
        with self._lock:
            while self._waiting and self._images < self._most_images and self._bytes < QUEUE_BYTES:
                entry = self._waiting.take()
                if not entry.job.future.done():
                    self._images += 1
                    self._bytes += entry.size
                    return entry
        return None

    def _leave(self, size: int, _: object) -> None:
        with self._lock:
            self._images -= 1
            self._bytes -= size
        self._let_in()


class LargeImages:
    """A server's models share these queues and their one thread, as a picture can be 750 MB."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "decode-large")
        self.plain = DecodeQueue(self.thread, most_images=1)
        self.tiled = DecodeQueue(self.thread, most_images=1)


class Intake:
    def __init__(self, images_ahead: int, shared: LargeImages | None) -> None:
        """`images_ahead` is how many decoded pictures keep the lanes busy."""
        cores = min(available_cores(), 32)
        self._threads = small, medium, tiled = [
            ThreadPoolExecutor(cores, "decode-small"),
            ThreadPoolExecutor(cores, "decode-medium"),
            ThreadPoolExecutor(max(1, cores // 2), "decode-tiled"),
        ]
        self._small = DecodeQueue(small, images_ahead)
        self._medium = DecodeQueue(medium, images_ahead)
        # These stay for many turns, and only those that are in get any, so more are let in.
        self._tiled = DecodeQueue(tiled, most_images=64)
        self._large = shared or LargeImages()
        self._shares_large = shared is not None

    def queue_for(self, effort: int, views: int = 1) -> DecodeQueue:
        """`effort` is the time to decode it, as the pixels of a plain image that takes as long."""
        if effort > LARGE:
            return self._large.tiled if views > 1 else self._large.plain
        if views > 1:
            return self._tiled
        return self._small if effort <= SMALL else self._medium

    def close(self) -> None:
        """Returns once nothing is being decoded, not even for a job that was cancelled."""
        for threads in self._threads:
            threads.shutdown()
        if self._shares_large:
            self._large.thread.submit(lambda: None).result()
        else:
            self._large.thread.shutdown()
