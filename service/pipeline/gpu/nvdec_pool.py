"""NVDEC's decoders are slow to open and to close, so they serve many stretches and many files."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from .frame import VideoDecoder, VideoFormat

MOST_DECODERS = 6  # of one process; each gives about 600 frames of 1080p a second


class NvDecPool:
    def __init__(self, open_video: Callable[[VideoFormat], VideoDecoder]) -> None:
        self._open = open_video
        self._idle: list[tuple[VideoFormat, VideoDecoder]] = []  # the longest idle first
        self._lock, self._places = threading.Lock(), threading.Semaphore(MOST_DECODERS)

    @contextmanager
    def lend(self, video: VideoFormat) -> Iterator[VideoDecoder]:
        """It must be left at the end of a stream. After an exception it is not used again."""
        with self._places, ExitStack() as unless_returned:
            with self._lock:
                idle = next((one for one in self._idle if one[0] == video), None)
                if unused := idle or next(iter(self._idle), None):
                    self._idle.remove(unused)
            if unused and not idle:
                unused[1].close()
            decoder = unless_returned.enter_context(closing(idle[1] if idle else self._open(video)))
            yield decoder
            unless_returned.pop_all()
            with self._lock:
                self._idle.append((video, decoder))

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()
