"""Runs a video through a pipeline and a scene, in the thread that asks for the results."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from functools import partial
from threading import Event
from typing import NamedTuple

import av
import numpy as np

from yoloserve.engines.cores import available_cores

from ..errors import RequestError
from ..pipeline.gpu.frame import HostFrame
from ..pipeline.gpu.nvdec import NvDecError
from ..pipeline.pipeline import Pipeline
from ..results import ImageResult
from .cameras.newest import newest_frames
from .frames import FrameResult
from .parallel import ParallelReader, Submitted
from .pictures import as_array, picture_of, size_of
from .planes import format_of, planes_of
from .reader import Video
from .scene import Scene
from .submitter import Submitter
from .supplied import TimedPictures, supplied_frames

AHEAD_BYTES = 128 << 20  # of pictures that wait for their detections
LEAST_AHEAD = 2  # frames, so that one is decoded while another is detected on
MOST_THREADS = 16  # of FFmpeg's decoder

# Gives a frame's BGR picture as it may be shown. That takes time, and any thread may spend it.
Show = Callable[[], np.ndarray]


class _Pending(NamedTuple):
    number: int
    time: float
    size: tuple[int, int]
    future: Future[ImageResult]
    show: Show | None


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
        *,
        pictures: bool = False,
    ) -> None:
        """`videos` says how many share the batches and the cores just now. Each takes a share."""
        self._pipeline, self._scene, self._videos = pipeline, scene, videos
        self._has_pictures = pictures
        self._submitter = Submitter(scene)
        self._takes_planes = pipeline.device.preprocess == "gpu"
        if isinstance(source, Video):
            is_live, self._cancelled = source.is_live, source.cancelled
            live = self._of_pictures(newest_frames(source), source)
            self._frames = live if is_live else self._of_file(source)
        else:
            is_live, self._cancelled = not isinstance(source, Sequence), Event()
            self._frames = self._of_pictures(supplied_frames(source), None)
        self._ahead = 1 if is_live else pipeline.device.images_ahead
        self._pending: deque[_Pending] = deque()

    def run(self) -> Generator[tuple[Show | None, FrameResult], None, None]:
        """Each frame's picture, if `pictures` are wanted, and its result. It closes the video."""
        try:
            with closing(self._frames):
                for frame in self._frames:
                    self._pending.append(frame)
                    if self._cancelled.is_set():
                        raise CancelledError
                    yield from self._finish(leaving=self._most_ahead(*frame.size) - 1)
            yield from self._finish(leaving=0)
        except RequestError:  # a bad end follows the good frames
            yield from self._finish(leaving=0)
            raise
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Drop the work under way. From another thread, it makes `run` raise CancelledError."""
        self._cancelled.set()
        for frame in self._pending.copy():
            frame.future.cancel()

    def _finish(self, leaving: int) -> Iterator[tuple[Show | None, FrameResult]]:
        while len(self._pending) > leaving:
            number, time, size, future, show = self._pending[0]
            result = self._scene.update(future.result(), time, number, size)
            self._pending.popleft()
            yield show, result

    def _most_ahead(self, width: int, height: int) -> int:
        share = min(self._ahead, AHEAD_BYTES // (3 * width * height)) // max(1, self._videos())
        return min(self._ahead, max(LEAST_AHEAD, share))

    def _of_pictures(
        self, frames: Generator[tuple[int, float, np.ndarray], None, None], video: Video | None
    ) -> Generator[_Pending, None, None]:
        with closing(frames):
            for number, time, picture in frames:
                yield self._submit(number, time, picture, video.pixel_aspect if video else 1)

    def _of_file(self, video: Video) -> Generator[_Pending, None, None]:
        with ExitStack() as held:
            held.enter_context(closing(video))
            cores = max(1, available_cores() // max(1, self._videos()))
            video.stream.codec_context.thread_count = min(cores + 1, MOST_THREADS)
            decoded: Iterable[av.VideoFrame | Submitted] = video.decode(video.packets())
            # For pictures the CPU decodes every frame anyway, and an upload costs it less than to
            # inspect that frame for NVDEC.
            if self._takes_planes and video.is_stored and not self._has_pictures:
                submit = partial(self._submitter.detect, self._pipeline)
                reader = ParallelReader(video, self._pipeline, submit, cores)
                decoded = held.enter_context(closing(reader.frames()))
            for number, time, frame in video.numbered(decoded):
                if isinstance(frame, Submitted):
                    yield _Pending(number, time, frame.size, frame.future, None)
                else:
                    video.note_shape(frame)
                    yield self._submit(number, time, self._picture_of(frame), video.pixel_aspect)

    def _picture_of(self, frame: av.VideoFrame) -> np.ndarray | HostFrame:
        """A GPU gets the planes, as from NVDEC. So it finds the same, whichever has decoded."""
        if self._takes_planes:
            with suppress(NvDecError):
                return HostFrame(format_of(frame), planes_of(frame), partial(picture_of, frame))
        return picture_of(frame)

    def _submit(
        self, number: int, time: float, picture: np.ndarray | HostFrame, aspect: Fraction | int
    ) -> _Pending:
        future = self._submitter.submit(self._pipeline, picture, time, float(aspect))
        show = partial(self._shown, picture) if self._has_pictures else None
        return _Pending(number, time, size_of(picture), future, show)

    def _shown(self, picture: np.ndarray | HostFrame) -> np.ndarray:
        return self._scene.redacted(as_array(picture))
