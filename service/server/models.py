"""A replica's models, each with its pipeline."""

from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.loaders.sources import load_models

from ..errors import NotFound
from ..imaging.decode import silence_decoders
from ..pipeline.intake import LargeImages
from ..pipeline.pipeline import Pipeline
from ..settings import Settings
from .metrics import Metrics


class Models:
    def __init__(self, settings: Settings, metrics: Metrics, gpu_share: float = 1) -> None:
        silence_decoders()
        self.backend = choose_backend(settings.backend)
        self.pipelines: dict[str, Pipeline] = {}  # by name; the first is the default
        large_images = LargeImages()
        sources = settings.model or ["yolov4-tiny"]
        for model in load_models(sources, settings.names, settings.input_size, settings.cfg):
            pipeline = Pipeline(
                model,
                self.backend,
                settings.options,
                preprocess=settings.preprocess,
                large_images=large_images,
                gpu_share=gpu_share,
                max_pixels=round(settings.max_megapixels * 1e6),
                on_batch=metrics.batch_size.labels(model.name).observe,
            )
            self.pipelines[model.name] = pipeline
            metrics.watch_fallbacks(model.name, pipeline.fallbacks)

    def pipeline(self, name: str | None) -> Pipeline:
        if not name:
            return next(iter(self.pipelines.values()))
        if name not in self.pipelines:
            raise NotFound(
                f"there is no model {name[:100]!r}; there are {', '.join(self.pipelines)}"
            )
        return self.pipelines[name]
