"""A camera's frames. All that knows how they are received and decoded lies behind `Stream`."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import av
import numpy as np

from ...pipeline.intake import SMALL
from ..pictures import PictureMaker
from .backlog import Backlog
from .config import CameraConfig
from .connection import Connection

LARGE_PICTURE_THREADS = 4  # each thread past the first holds a frame back
NO_PICTURE_SECONDS = 60  # some cameras send a keyframe only this often while nothing moves


@dataclass(slots=True)
class Frame:
    picture: Callable[[], np.ndarray]  # converts it, which a frame that is dropped is spared
    arrived: float  # by `time.monotonic`
    stamp: float | None  # in seconds, by the camera's own clock


class Stream:
    """Lasts for one connection. Use it from one thread, which does the decoding."""

    def __init__(self, config: CameraConfig, on_news: Callable[[], None]) -> None:
        self._backlog = Backlog()
        self._connection = Connection(config, self._backlog, on_news)
        self._make_picture = PictureMaker()
        self._has_stamps = not config.address.startswith("http")  # FFmpeg makes MJPEG's up
        self._decoded = time.monotonic()
        self._broken = 0

    @property
    def is_behind(self) -> bool:
        """Whether `read` has more to do at once."""
        return bool(self._backlog)

    @property
    def failure(self) -> str | None:
        if time.monotonic() - self._decoded > NO_PICTURE_SECONDS:
            return f"the camera has sent no whole picture for {NO_PICTURE_SECONDS} s"
        return self._connection.failure

    def read(self) -> list[Frame]:
        """Decode the next packet, if one is waiting."""
        waiting, decoder = self._backlog.take(), self._connection.decoder
        if waiting is None or decoder is None:
            return []
        packet, arrived = waiting
        if not decoder.is_open:
            is_large = decoder.width * decoder.height > SMALL
            decoder.thread_type = "AUTO"
            decoder.thread_count = LARGE_PICTURE_THREADS if is_large else 1
        try:
            decoded = decoder.decode(packet)
        except av.FFmpegError:
            self._broken += 1
            return []
        # A frame whose reference is missing comes out grey, and would pass for an empty scene.
        whole = [frame for frame in decoded if not frame.is_corrupt]
        self._broken += len(decoded) - len(whole)
        if whole:
            self._decoded = time.monotonic()
        return [self._frame(frame, arrived) for frame in whole]

    def _frame(self, frame: av.VideoFrame, arrived: float) -> Frame:
        stamp = frame.time if self._has_stamps else None
        return Frame(lambda: self._make_picture(frame), arrived, stamp)

    def take_dropped(self) -> int:
        """How many frames came too late or broken since the last call."""
        broken, self._broken = self._broken, 0
        return broken + self._backlog.take_dropped()

    def close(self) -> None:
        self._connection.close()
