"""Decides when an image may be decoded, and has the CPU's threads for that.

Decoding runs ahead of the network, so the decoded pictures need a bound. Images wait in queues by
how costly they are. Each queue has its own bound and threads, so costly ones cannot delay the rest.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from yoloserve.engines.cores import available_cores

from .job import Job
from .turns import Turns

SMALL, LARGE = 2_500_000, 16_000_000  # pixels; a 1080p frame is small
QUEUE_BYTES = 256 << 20  # of decoded pictures, for each queue


@dataclass(slots=True)
class _Waiting:
    job: Job
    size: int
    start: Callable[[], None]


class DecodeQueue:
    """Lets jobs in by turns while there is room. A job keeps its room until it has ended."""

    def __init__(self, name: str, threads: int, most_images: int) -> None:
        self._threads = ThreadPoolExecutor(threads, name)
        self._most_images = most_images
        self._waiting = Turns[_Waiting]()
        self._images = self._bytes = 0  # of the jobs that were let in
        self._lock = threading.Lock()

    def put(self, job: Job, size: int, start: Callable[[], None]) -> None:
        """`size` is the bytes that it will hold. `start` is called on any thread, so is quick."""
        with self._lock:
            self._waiting.put(job.request, _Waiting(job, size, start))
        self._let_in()

    def run(self, job: Job, step: Callable[..., None], *arguments: object) -> None:
        """Attempt a step of the job on one of this queue's threads."""
        self._threads.submit(job.attempt, step, *arguments)

    def close(self) -> None:
        self._threads.shutdown()

    def _let_in(self) -> None:
        while entry := self._next():
            entry.job.future.add_done_callback(lambda _, size=entry.size: self._leave(size))  # type: ignore[misc]
            try:
                entry.start()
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

    def _leave(self, size: int) -> None:
        with self._lock:
            self._images -= 1
            self._bytes -= size
        self._let_in()


def large_image_queue() -> DecodeQueue:
    """Takes one image at a time. A server's models share one, as such a picture can be 750 MB."""
    return DecodeQueue("decode-large", threads=1, most_images=1)


class Intake:
    def __init__(self, images_ahead: int, large: DecodeQueue | None) -> None:
        """`images_ahead` is how many decoded pictures keep the lanes busy."""
        cores = min(available_cores(), 32)
        half = max(1, cores // 2)
        self._small = DecodeQueue("decode-small", cores, images_ahead)
        self._medium = DecodeQueue("decode-medium", cores, images_ahead)
        # These stay for many turns, and only those that are in get any, so more are let in.
        self._tiled = DecodeQueue("decode-tiled", half, most_images=64)
        self._large = large or large_image_queue()
        self._own = [self._small, self._medium, self._tiled] + ([] if large else [self._large])

    def queue_for(self, effort: int, views: int = 1) -> DecodeQueue:
        """`effort` is the time to decode it, as the pixels of a plain image that takes as long."""
        if effort > LARGE:
            return self._large
        if views > 1:
            return self._tiled
        return self._small if effort <= SMALL else self._medium

    def close(self) -> None:
        for queue in self._own:
            queue.close()
