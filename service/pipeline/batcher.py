"""The device's half of the pipeline, where the images of all requests meet and take turns.

`cpu.py` has the CPU's batcher, and `gpu/batcher.py` a GPU's.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from yoloserve.engines.options import Precision

from .job import Job


@dataclass(frozen=True)
class DeviceInfo:
    """How a model runs, and what a pipeline has to know in order to feed it."""

    backend: str
    precision: Precision
    images_ahead: int  # how many decoded pictures keep the lanes busy
    lanes: int
    preprocess: Literal["opencv", "gpu"] = "opencv"
    plugins: tuple[str, ...] = ()
    batch_sizes: tuple[int, ...] = (1,)  # ascending
    view_bytes: int = 0  # what the device takes for each view, beyond the picture itself
    jpeg_decoder: Literal["none", "hardware", "software"] = "none"  # on the GPU

    @property
    def is_gpu(self) -> bool:
        return self.backend != "cpu"


class Batcher(Protocol):
    """Once a job has the detections of all its views, the batcher calls its `on_detected`."""

    info: DeviceInfo

    def put_picture(self, job: Job, picture: np.ndarray, was_jpeg: bool) -> None:
        """A picture that the CPU has decoded."""

    def check_ready(self) -> None:
        """Raise while it cannot take images, though it will again."""
        return

    def check_health(self, patience: float) -> None:
        """Raise if the device has failed, or a batch has taken more than `patience` seconds."""

    def close(self) -> None:
        """End the threads and free the device. Every job must have ended."""
