"""The choices that users make about how a model runs."""

from dataclasses import dataclass
from typing import Literal

from .model import Model

BackendName = Literal["auto", "tensorrt", "cpu"]
Precision = Literal["fp16", "fp32"]
Plugins = Literal["auto", "all", "none"]

BATCH_PIXELS = 16 * 640 * 640  # keeps a replica of yolov4 under 4 GiB


@dataclass(frozen=True)
class Options:
    precision: Precision = "fp16"
    plugins: Plugins = "auto"
    max_batch: int | None = None

    def batches(self, model: Model) -> tuple[int, ...]:
        """A static shape runs faster than a dynamic one, so each size gets a plan of its own."""
        if model.fixed_batch:
            return (model.fixed_batch,)
        largest = self.max_batch or max(1, min(16, BATCH_PIXELS // (model.width * model.height)))
        return (*(size for size in (1, 4, 8, 16, 32) if size < largest), largest)
