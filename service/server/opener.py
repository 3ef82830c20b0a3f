"""Makes a server's pipelines, as its settings say."""

from collections.abc import Callable
from dataclasses import replace

from yoloserve.engines.backends.choice import Backend
from yoloserve.engines.model import Model

from ..imaging.decode import silence_decoders
from ..pipeline.batcher import Batcher
from ..pipeline.intake import LargeImages
from ..pipeline.local import LocalPipeline
from ..pipeline.pipeline import Pipeline
from ..settings import Settings
from .metrics import Metrics
from .sizing import is_light

OpenInWorker = Callable[[Model], Batcher]


class Opener:
    def __init__(
        self,
        settings: Settings,
        backend: Backend,
        metrics: Metrics,
        gpu_share: float = 1,
        open_in_worker: OpenInWorker | None = None,
    ) -> None:
        silence_decoders()
        self._settings = settings
        self._backend = backend
        self._metrics = metrics
        self._gpu_share = gpu_share
        self._open_in_worker = open_in_worker
        self._max_pixels = round(settings.max_megapixels * 1e6)
        self._large_images = LargeImages()

    def open(self, model: Model) -> Pipeline:
        if self._open_in_worker is None or (self._backend.gpus and is_light(model)):
            return self.open_here(model)
        return Pipeline(model, self._open_in_worker(model), self._max_pixels, self._large_images)

    def open_here(self, model: Model) -> LocalPipeline:
        options = self._settings.options
        pipeline = LocalPipeline(
            model,
            self._backend,
            replace(options, calibration=None) if model.int8 else options,  # the reader has used it
            preprocess=self._settings.preprocess,
            large_images=self._large_images,
            gpu_share=self._gpu_share,
            max_pixels=self._max_pixels,
            on_batch=self._metrics.batch_size.labels(model.name).observe,
        )
        self._metrics.watch_fallbacks(model.name, pipeline.fallbacks)
        return pipeline
