"""The only code that calls the CUDA driver. It imports NVIDIA's packages when first used."""

from .device import Gpu, current_context, driver_version, gpu_named, gpus
from .memory import Tensor, to_device
from .streams import Graph, Stream, copy, copy_many, zero

__all__ = [
    "Gpu",
    "Graph",
    "Stream",
    "Tensor",
    "copy",
    "copy_many",
    "current_context",
    "driver_version",
    "gpu_named",
    "gpus",
    "to_device",
    "zero",
]
