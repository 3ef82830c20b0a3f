"""A pipeline whose device is in this process."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial

from yoloserve.engines.backends.choice import Backend
from yoloserve.engines.backends.onnxruntime import lacks_vnni
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.model import Model
from yoloserve.engines.options import Options

from ..imaging.decode import MAX_PIXELS
from ..query import Query
from ..results import ImageResult
from ..settings import Preprocess
from .batcher import DeviceBatcher
from .cpu import CpuDevice
from .device import Device
from .gpu.device import GpuDevice
from .gpu.frame import GpuFrame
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
        gpu_share: float = 1,
        on_batch: Callable[[int], None] = lambda size: None,
    ) -> None:
        """`gpu_share` is a half if two processes use the GPU, and so on."""
        self.model = model = at_precision(model, options, backend)
        self.backend = backend.for_model(model, options)
        self.fallbacks = Fallbacks(model.name)
        check_preprocess(preprocess, self.backend)
        self.device: Device
        if self.backend.gpus:
            open_gpu = partial(self._open_gpu, options, preprocess, gpu_share)
            self.device = self.backend.with_failover(open_gpu, self.fallbacks)
        else:
            self.device = CpuDevice(model)
            if model.int8 and lacks_vnni():
                reason = "this CPU lacks VNNI, so INT8 is little faster than FP32, or slower"
                self.fallbacks.report("no_vnni", reason)
        self.batcher = DeviceBatcher(
            model, self.backend.name, self.device, self.fallbacks, on_batch
        )
        super().__init__(model, self.batcher, max_pixels, large_images)

    def _open_gpu(
        self, options: Options, preprocess: Preprocess, share: float, backend: Backend
    ) -> GpuDevice:
        self.backend = backend
        return GpuDevice(self.model, backend, options, preprocess, self.fallbacks, share)

    def submit_frame(
        self, frame: GpuFrame, query: Query, request: Hashable | None = None
    ) -> Future[ImageResult]:
        """As `submit`, for a camera's frame that is on the GPU already."""
        job = self._new_job(query, request)
        job.attempt(self.batcher.put_frame, frame)
        return job.future


def check_preprocess(wanted: Preprocess, backend: Backend) -> None:
    if wanted == "gpu" and not backend.gpus:
        raise EngineError(
            "cannot decode on the GPU: the backend is the CPU. Use --preprocess auto."
        )
