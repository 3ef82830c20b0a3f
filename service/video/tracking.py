"""Runs a video through a pipeline and a scene, in the thread that asks for the results."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from ..errors import RequestError
from ..pipeline.pipeline import Pipeline
from ..results import ImageResult
from .frames import FrameResult
from .pictures import PictureMaker
from .reader import Frame, Video
from .scene import Scene

log = logging.getLogger(__name__)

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
        frames = _newest_frames(self._video) if self._video.is_live else _all_frames(self._video)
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

    def _submit_ahead(self, frames: Iterator[Frame]) -> Iterator[_Submitted]:
        """Gives the oldest whenever enough are under way. A bad end follows the good frames."""
        make_picture, bad_end = PictureMaker(), None
        try:
            for frame in frames:
                picture = make_picture(frame.decoded)
                # All frames are one request, which takes turns with the others.
                future = self._pipeline.submit(picture, self._scene.query, request=self)
                self._submitted.append(_Submitted(frame.number, frame.time, picture, future))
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


def _all_frames(video: Video) -> Generator[Frame, None, None]:
    with closing(video):
        yield from video.frames()


def _newest_frames(video: Video) -> Generator[Frame, None, None]:
    """A thread decodes every frame, and each replaces the last unless that has been taken."""
    newest: deque[Frame] = deque(maxlen=1)
    changed = threading.Condition()
    ending: Future[None] = Future()

    def read() -> None:
        try:
            with closing(video):
                for frame in video.frames():
                    with changed:
                        newest.append(frame)
                        changed.notify()
            ending.set_result(None)
        except Exception as error:
            ending.set_exception(error)
        with changed:
            changed.notify()

    threading.Thread(target=read, name="video", daemon=True).start()
    taken = last_number = 0
    try:
        while True:
            with changed:
                changed.wait_for(lambda: newest or ending.done())
                if not newest:
                    return ending.result()
                frame = newest.pop()
            taken, last_number = taken + 1, frame.number
            yield frame
    finally:
        video.cancelled.set()
        if dropped := last_number - taken:
            log.info(
                "dropped %d of %d frames, to keep up with %s", dropped, last_number, video.name
            )
