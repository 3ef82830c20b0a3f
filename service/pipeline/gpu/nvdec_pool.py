"""NVDEC's decoders are slow to open and to close, so they serve many stretches and many files."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from .frame import VideoDecoder, VideoFormat
from .nvdec import NvDecError

MOST_DECODERS = 6  # of one process; each gives about 600 frames of 1080p a second
MOST_TRIALS = 3  # half of a black keyframe may pass for a whole one


class NvDecPool:
    def __init__(self, open_video: Callable[[VideoFormat], VideoDecoder]) -> None:
        self._open = open_video
        self._idle: list[tuple[VideoFormat, VideoDecoder]] = []  # the longest idle first
        self._lock, self._places = threading.Lock(), threading.Semaphore(MOST_DECODERS)
        self._tells, self._trials = set[str](), Counter[str]()  # codecs
        self._trial = threading.Lock()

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

    def tells_damage(self, video: VideoFormat, keyframe: bytes) -> bool:
        """Whether this GPU and library have complained of a keyframe that was cut to try them."""
        with self._trial:
            if video.codec not in self._tells and self._trials[video.codec] < MOST_TRIALS:
                self._trials[video.codec] += 1
                cut = keyframe[: (keyframe.rfind(b"\0\0\x01") + len(keyframe)) // 2]
                with suppress(NvDecError), closing(self._open(video)) as decoder:
                    if decoder.decode_many([(cut, 0), (b"", 0)])[1]:
                        self._tells.add(video.codec)
            return video.codec in self._tells

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()
