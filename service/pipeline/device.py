"""What the pipeline needs of the CPU or a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from yoloserve.engines.options import Precision

from ..imaging.jpeg import BaselineJpeg
from ..imaging.tiling import Window
from ..results import Detections
from .job import View


@dataclass(slots=True)
class BatchResult:
    # For each view its detections. Where a GPU's NMS ran out of room, its predictions instead.
    by_view: Sequence[Detections | np.ndarray]
    seconds: dict[str, float]  # by stage


class Lane(Protocol):
    """Resize, network and NMS, for one batch at a time. Each lane gets a thread."""

    def run(self, views: Sequence[View]) -> BatchResult: ...


class DevicePicture(Protocol):
    """An upright picture that a device has decoded for itself."""

    @property
    def width(self) -> int: ...

    @property
    def height(self) -> int: ...

    def crop(self, window: Window) -> Any:
        """The `pixels` of a view."""


class JpegDecoder(Protocol):
    """A device's own decoder, for one batch at a time. Each gets a thread."""

    def decode(self, jpegs: Sequence[BaselineJpeg]) -> Sequence[DevicePicture | None]:
        """None stands for a file that it refuses."""


class Device(Protocol):
    lanes: Sequence[Lane]
    jpeg_decoders: Sequence[JpegDecoder]
    batch_sizes: Sequence[int]  # ascending
    images_ahead: int  # how many decoded pictures keep the lanes busy
    view_bytes: int  # what `place` takes for each view, beyond the picture itself
    precision: Precision
    plugins: Sequence[str]
    preprocess: Literal["opencv", "gpu"]

    def place(self, picture: np.ndarray, windows: Sequence[Window]) -> Sequence[Any]:
        """Put a picture that the CPU decoded where lanes read it. Gives each view's `pixels`."""

    def close(self) -> None: ...
