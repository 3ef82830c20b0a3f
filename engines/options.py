"""The choices that users make about how a model runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .model import Model

BackendName = Literal["auto", "fused", "tensorrt", "cpu"]
GpuBackend = Literal["fused", "tensorrt"]
Precision = Literal["fp16", "fp32", "int8"]
Plugins = Literal["auto", "all", "none"]

# A batch is padded to the next of these. Each costs TensorRT a plan, and the fused backend little.
USUAL_BATCHES = {"tensorrt": (1, 4, 8, 16, 32), "fused": (1, 2, 4, 8, 12, 16, 24, 32)}
DEFAULT_BATCH = 16
# A process that serves yolov4 takes under REPLICA_MEMORY of a GPU with batches of BATCH_PIXELS.
# About FIXED_MEMORY of that is for CUDA and the weights, and the rest grows with the batch.
REPLICA_MEMORY, FIXED_MEMORY, BATCH_PIXELS = 4 << 30, 1 << 30, 16 * 640 * 640


@dataclass(frozen=True)
class Options:
    """None means that the user did not choose. An `.engine` file's own setting then stands."""

    precision: Precision | None = None
    plugins: Plugins | None = None
    max_batch: int | None = None
    calibration: Path | None = None  # a folder of pictures, for INT8
    min_agreement: float | None = None  # of an INT8 model with FP32

    def batches(self, model: Model, gpu_memory: int | None, backend: GpuBackend) -> tuple[int, ...]:
        """A static shape runs faster than a dynamic one, so each size gets a plan of its own."""
        if model.fixed_batch:
            return (model.fixed_batch,)
        largest = self.max_batch or _default_batch(model, gpu_memory, backend)
        return (*(size for size in USUAL_BATCHES[backend] if size < largest), largest)


def _default_batch(model: Model, gpu_memory: int | None, backend: GpuBackend) -> int:
    """The largest that keeps a process within half of the GPU's memory.

    That is all its memory and not what is free, as the batch is part of the cache's key, which
    must be the same in every process. It is None for a GPU that is not at hand.
    """
    budget = min(REPLICA_MEMORY, gpu_memory // 2) if gpu_memory else REPLICA_MEMORY
    pixels = BATCH_PIXELS * (budget - FIXED_MEMORY) // (REPLICA_MEMORY - FIXED_MEMORY)
    batch = max(1, min(DEFAULT_BATCH, pixels // (model.width * model.height)))
    if backend != "fused" or batch < DEFAULT_BATCH:
        return batch
    # The fused backend needs less memory. And Python's time for each batch bounds a light model's
    # rate, and any model's when the same process decodes a hundred cameras.
    return 32 if model.is_light else 24
