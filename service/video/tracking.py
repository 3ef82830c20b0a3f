"""Runs a video through a pipeline and a scene, in the thread that asks for the results."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from ..errors import RequestError
from ..pipeline.pipeline import Pipeline
from ..results import ImageResult
from .cameras.newest import newest_frames
from .frames import FrameResult
from .pictures import PictureMaker
from .reader import Video
from .scene import Scene

AHEAD_BYTES = 128 << 20  # of pictures that wait for their detections
LEAST_AHEAD = 2  # frames, so that one is decoded while another is detected on


@dataclass(slots=True)
class _Submitted:
    number: int
    time: float
    picture: np.ndarray
    future: Future[ImageResult]


class Tracking:
    """A file's frames are submitted ahead, enough to fill the batches, and come out in order.

    Of a live source only the newest frame is taken, so that no delay builds up.
    """

    def __init__(
        self, pipeline: Pipeline, video: Video, scene: Scene, videos: Callable[[], int] = lambda: 1
    ) -> None:
        """`videos` says how many fill the batches together just now. Each submits its share."""
        self._videos = videos
        self._pipeline, self._video, self._scene = pipeline, video, scene
        self._ahead = 1 if video.is_live else pipeline.device.images_ahead
        self._submitted: deque[_Submitted] = deque()

    def run(self) -> Generator[tuple[np.ndarray, FrameResult], None, None]:
        """Each frame's BGR picture, as it may be shown, and its result. It closes the video."""
        frames = newest_frames(self._video) if self._video.is_live else _all_frames(self._video)
        try:
            with closing(frames):
                for submitted in self._submit_ahead(frames):
                    found = submitted.future.result()
                    result = self._scene.update(found, submitted.time, submitted.number)
                    self._submitted.popleft()
                    yield self._scene.redacted(submitted.picture), result
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Drop the work under way. From another thread, it makes `run` raise CancelledError."""
        self._video.cancelled.set()
        for submitted in self._submitted.copy():
            submitted.future.cancel()

    def _submit_ahead(
        self, frames: Iterator[tuple[int, float, np.ndarray]]
    ) -> Iterator[_Submitted]:
        """Gives the oldest whenever enough are under way. A bad end follows the good frames."""
        bad_end = None
        try:
            for number, time, picture in frames:
                # All frames are one request, which takes turns with the others.
                future = self._pipeline.submit(picture, self._scene.query, request=self)
                self._submitted.append(_Submitted(number, time, picture, future))
                if self._video.cancelled.is_set():
                    raise CancelledError
                while len(self._submitted) >= self._most_ahead(picture):
                    yield self._submitted[0]
        except RequestError as error:
            bad_end = error
        while self._submitted:
            yield self._submitted[0]
        if bad_end:
            raise bad_end

    def _most_ahead(self, picture: np.ndarray) -> int:
        share = min(self._ahead, AHEAD_BYTES // picture.nbytes) // max(1, self._videos())
        return min(self._ahead, max(LEAST_AHEAD, share))


def _all_frames(video: Video) -> Generator[tuple[int, float, np.ndarray], None, None]:
    make_picture = PictureMaker()
    with closing(video):
        for frame in video.frames():
            yield frame.number, frame.time, make_picture(frame.decoded)
