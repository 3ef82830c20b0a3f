"""Runs a video through a pipeline and a scene, in the thread that asks for the results."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import closing
from threading import Event

import numpy as np

from ..errors import RequestError
from ..pipeline.pipeline import Pipeline
from ..results import ImageResult
from .cameras.newest import newest_frames
from .frames import FrameResult
from .pictures import PictureMaker, size_of
from .reader import Video
from .scene import Scene
from .submitter import Submitter
from .supplied import TimedPictures, supplied_frames

AHEAD_BYTES = 128 << 20  # of pictures that wait for their detections
LEAST_AHEAD = 2  # frames, so that one is decoded while another is detected on


class Tracking:
    """A file's frames are submitted ahead, enough to fill the batches, and come out in order.

    Of a live source only the newest frame is taken, so that no delay builds up. An iterable that
    is no list may be live too, so a frame's result comes before the next is asked for.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        source: Video | TimedPictures,
        scene: Scene,
        videos: Callable[[], int] = lambda: 1,
    ) -> None:
        """`videos` says how many fill the batches together just now. Each submits its share."""
        self._pipeline, self._scene, self._videos = pipeline, scene, videos
        self._video = source if isinstance(source, Video) else None
        self._submitter = Submitter(scene)
        if isinstance(source, Video):
            is_live, self._cancelled = source.is_live, source.cancelled
            self._frames = newest_frames(source) if is_live else _all_frames(source)
        else:
            is_live, self._cancelled = not isinstance(source, Sequence), Event()
            self._frames = supplied_frames(source)
        self._ahead = 1 if is_live else pipeline.device.images_ahead
        self._submitted: deque[tuple[Future[ImageResult], int, float, np.ndarray]] = deque()

    def run(self) -> Generator[tuple[np.ndarray, FrameResult], None, None]:
        """Each frame's BGR picture, as it may be shown, and its result. It closes the video."""
        try:
            with closing(self._frames):
                for number, time, picture in self._frames:
                    aspect = float(self._video.pixel_aspect) if self._video else 1
                    future = self._submitter.submit(self._pipeline, picture, time, aspect)
                    self._submitted.append((future, number, time, picture))
                    if self._cancelled.is_set():
                        raise CancelledError
                    yield from self._finish(leaving=self._most_ahead(picture) - 1)
            yield from self._finish(leaving=0)
        except RequestError:  # a bad end follows the good frames
            yield from self._finish(leaving=0)
            raise
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Drop the work under way. From another thread, it makes `run` raise CancelledError."""
        self._cancelled.set()
        for future, *_ in self._submitted.copy():
            future.cancel()

    def _finish(self, leaving: int) -> Iterator[tuple[np.ndarray, FrameResult]]:
        while len(self._submitted) > leaving:
            future, number, time, picture = self._submitted[0]
            result = self._scene.update(future.result(), time, number, size_of(picture))
            self._submitted.popleft()
            yield self._scene.redacted(picture), result

    def _most_ahead(self, picture: np.ndarray) -> int:
        share = min(self._ahead, AHEAD_BYTES // picture.nbytes) // max(1, self._videos())
        return min(self._ahead, max(LEAST_AHEAD, share))


def _all_frames(video: Video) -> Generator[tuple[int, float, np.ndarray], None, None]:
    make_picture = PictureMaker()
    with closing(video):
        for frame in video.frames():
            yield frame.number, frame.time, make_picture(frame.decoded)
