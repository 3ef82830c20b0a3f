"""Makes the pipelines that run in this process, as a server's settings say."""

from dataclasses import replace

from yoloserve.engines.backends.choice import Backend
from yoloserve.engines.model import Model

from ..imaging.decode import silence_decoders
from ..pipeline.intake import LargeImages
from ..pipeline.pipeline import Pipeline
from ..settings import Settings
from .metrics import Metrics


class Opener:
    def __init__(
        self, settings: Settings, backend: Backend, metrics: Metrics, gpu_share: float = 1
    ) -> None:
        silence_decoders()
        self._settings = settings
        self._backend = backend
        self._metrics = metrics
        self._gpu_share = gpu_share
        self._large_images = LargeImages()

    def open(self, model: Model) -> Pipeline:
        options = self._settings.options
        pipeline = Pipeline(
            model,
            self._backend,
            replace(options, calibration=None) if model.int8 else options,  # the reader has used it
            preprocess=self._settings.preprocess,
            large_images=self._large_images,
            gpu_share=self._gpu_share,
            max_pixels=round(self._settings.max_megapixels * 1e6),
            on_batch=self._metrics.batch_size.labels(model.name).observe,
        )
        self._metrics.watch_fallbacks(model.name, pipeline.fallbacks)
        return pipeline
