"""A pipeline whose network runs in this process."""

from collections.abc import Callable

from yoloserve.engines.backends.choice import Backend
from yoloserve.engines.backends.onnxruntime import lacks_vnni
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.model import Model
from yoloserve.engines.options import Options

from ..imaging.decode import MAX_PIXELS
from ..settings import Preprocess
from .batcher import Batcher
from .cpu import CpuBatcher
from .gpu.batcher import GpuBatcher
from .gpu.device import GpuDevice
from .gpu.executor import GpuExecutor
from .gpu.link import LocalLink
from .int8 import at_precision
from .intake import LargeImages
from .pipeline import Pipeline


class LocalPipeline(Pipeline):
    def __init__(
        self,
        model: Model,
        backend: Backend,
        options: Options,
        *,
        preprocess: Preprocess = "auto",
        max_pixels: int = MAX_PIXELS,
        large_images: LargeImages | None = None,
        on_batch: Callable[[int], None] = lambda size: None,
    ) -> None:
        model = at_precision(model, options, backend)
        backend, fallbacks = backend.for_model(model, options), Fallbacks(model.name)
        check_preprocess(preprocess, backend)
        self.executor: GpuExecutor | None = None  # a GPU's worker gives other processes links to it
        batcher: Batcher
        if backend.gpus:
            device = backend.with_failover(
                lambda on: GpuDevice(model, on, options, preprocess, fallbacks), fallbacks
            )
            self.executor = GpuExecutor(model, device, fallbacks, on_batch)
            batcher = GpuBatcher(model, LocalLink(self.executor), fallbacks)
        else:
            batcher = CpuBatcher(model, on_batch)
            if model.int8 and lacks_vnni():
                reason = "this CPU lacks VNNI, so INT8 is little faster than FP32, or slower"
                fallbacks.report("no_vnni", reason)
        super().__init__(model, batcher, fallbacks, max_pixels, large_images)


def check_preprocess(wanted: Preprocess, backend: Backend) -> None:
    if wanted in ("gpu", "cuda") and not backend.gpus:
        raise EngineError(
            "cannot decode on the GPU: the backend is the CPU. Use --preprocess auto."
        )
