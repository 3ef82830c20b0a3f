"""Gives one video's frames to the network, but for those in which nothing has changed."""

from concurrent.futures import Future
from dataclasses import dataclass

import cv2
import numpy as np

from ..imaging import tiling
from ..pipeline.pipeline import Pipeline
from ..results import ImageResult
from .changes import Changes
from .pictures import Picture, as_array, size_of
from .scene import Scene

# A change may be too faint to tell from noise. So the network looks again once both have passed.
REFRESH_SECONDS, REFRESH_FRAMES = 2, 15
MOST_ENLARGED = 2_500_000  # pixels; a larger picture gets its true shape by shrinking


@dataclass(slots=True)
class _Detected:
    cells: np.ndarray
    time: float
    future: Future[ImageResult]
    repeats: int = 0


class Submitter:
    """A frame is compared with the last that the network saw, so that slow changes add up.

    On a GPU every frame is submitted: to compare two would take more of the CPU than it saves,
    and those that NVDEC decodes are not in this process at all.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene, self._drawn_on = scene, scene.size
        self._changes: Changes
        self._made_for: tuple[Pipeline, tuple[int, int], float] | None = None
        self._last: _Detected | None = None

    def submit(
        self, pipeline: Pipeline, picture: Picture, time: float, pixel_aspect: float = 1
    ) -> Future[ImageResult]:
        """Frames may share a future. Its result may be for the picture at another size."""
        if pipeline.device.is_gpu:
            return self.detect(pipeline, picture, pixel_aspect)
        size = size_of(picture)
        if self._made_for != (pipeline, size, pixel_aspect):
            self._made_for, self._last = (pipeline, size, pixel_aspect), None
            self._changes = self._changes_for(pipeline, size)
        cells, last = self._changes.cells_of(as_array(picture)), self._last
        if (
            last
            and (time - last.time < REFRESH_SECONDS or last.repeats < REFRESH_FRAMES)
            and not self._changes.differ(cells, last.cells)
        ):
            last.repeats += 1
            return last.future
        self._last = _Detected(cells, time, self.detect(pipeline, picture, pixel_aspect))
        return self._last.future

    def forget(self) -> None:
        """For when futures have been cancelled, or have failed."""
        self._made_for = self._last = None

    def _changes_for(self, pipeline: Pipeline, size: tuple[int, int]) -> Changes:
        self._drawn_on = self._drawn_on or size
        view, model = tiling.windows(*size, self._scene.query)[-1], pipeline.model
        reduction = min(view.width / model.width, view.height / model.height)
        return Changes(size, reduction, self._scene.masks, self._drawn_on)

    def detect(self, pipeline: Pipeline, picture: Picture, aspect: float) -> Future[ImageResult]:
        """With no comparison. Any thread may call it."""
        if aspect != 1 and pipeline.model.input.is_letterbox:  # others stretch it in any case
            picture = _with_square_pixels(as_array(picture), aspect)
        # As one request, the frames get no more turns than an HTTP client's image does.
        return pipeline.submit(picture, self._scene.query, request=self)


def _with_square_pixels(picture: np.ndarray, aspect: float) -> np.ndarray:
    width, height = size_of(picture)
    if (aspect > 1) == (width * height <= MOST_ENLARGED):
        return cv2.resize(picture, (max(1, round(width * aspect)), height))
    return cv2.resize(picture, (width, max(1, round(height / aspect))))
