"""A live source for `track`: one connection, from which only the newest frame is taken."""

import logging
import threading
from collections import deque
from collections.abc import Generator
from contextlib import closing

import numpy as np

from ...errors import RequestError
from ..pictures import as_array
from ..reader import Video
from .frame import Frame, LiveClock
from .stream import Stream

log = logging.getLogger(__name__)


def newest_frames(video: Video) -> Generator[tuple[int, float, np.ndarray], None, None]:
    """Each with its number and its time. The caller may be slow, so the receiver decodes."""
    newest: deque[tuple[int, float, Frame]] = deque(maxlen=1)
    news, clock, count, taken = threading.Event(), LiveClock(), 0, 0

    def keep(frames: list[Frame]) -> None:
        nonlocal count
        for frame in frames:
            count += 1 + stream.take_dropped()
            newest.append((count, clock.time_of(frame), frame))
        news.set()

    stream = Stream(lambda: video, lambda: keep(stream.read()))
    try:
        with closing(stream.start()):
            ending = None
            while newest or not ending:
                if newest:
                    number, time, frame = newest.pop()
                    taken += 1
                    yield number, time, as_array(frame.picture())
                elif isinstance(ending := stream.failure, EOFError):
                    keep(stream.drain())
                elif not ending and news.wait(1):
                    news.clear()
    finally:
        if count > taken:
            log.info("dropped %d of %d frames of %s", count - taken, count, video.name)
    if isinstance(ending, OSError):
        raise ConnectionError(f"{video.name} has stopped: {ending}")
    if not isinstance(ending, EOFError):
        raise ending
    if not count:
        raise RequestError(f"{video.name} has no frame that can be decoded")
