"""What one server process holds: its models, and the limits on the work that it takes on."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.cores import available_cores
from yoloserve.engines.loaders.sources import load_models

from ..errors import Busy, Full, NotFound, RequestError
from ..pipeline.intake import large_image_queue
from ..pipeline.pipeline import Pipeline
from ..query import Query
from ..results import ImageResult
from ..settings import Settings
from .metrics import Metrics

UPLOADS_HELD = 4  # the bodies in memory add up to at most this many of the largest size
NEARLY_FULL = 7 / 8


class Replica:
    """Its methods are for the event loop, which is why the counts need no lock."""

    def __init__(self, settings: Settings, metrics: Metrics, notice: str | None) -> None:
        """`notice` tells users that the model is a stand-in."""
        self.settings, self.notice, self.metrics = settings, notice, metrics
        backend, sources = choose_backend(settings.backend), settings.model or ["yolov4-tiny"]
        large_images = large_image_queue()
        self.pipelines = {
            model.name: Pipeline(
                model,
                backend,
                settings.options,
                preprocess=settings.preprocess,
                large_images=large_images,
                max_pixels=round(settings.max_megapixels * 1e6),
                on_batch=self.metrics.batch_size.labels(model.name).observe,
            )
            for model in load_models(sources, settings.names, settings.input_size)
        }
        self.max_bytes = round(settings.max_request_mib * 2**20)
        self.free_bytes = UPLOADS_HELD * self.max_bytes
        self._max_queue = settings.max_queue or (
            256 if backend.gpus else max(64, 8 * available_cores())
        )
        self._queued = self.uploading = 0
        self.metrics.replicas.set(1)
        self.metrics.queue_depth.set_function(lambda: self._queued)

    def pipeline(self, name: str | None) -> Pipeline:
        if not name:
            return next(iter(self.pipelines.values()))
        if name not in self.pipelines:
            raise NotFound(
                f"there is no model {name[:100]!r}; there are {', '.join(self.pipelines)}"
            )
        return self.pipelines[name]

    @property
    def room(self) -> int:
        """The most requests that should be on their way here, or here, at a time."""
        return self._max_queue + self.uploading

    @contextmanager
    def admitted(self, images: int) -> Iterator[None]:
        if self._queued and self._queued + images > self._max_queue:
            kind = Full if self._queued >= NEARLY_FULL * self._max_queue else Busy
            raise kind("the server is busy; try again shortly")
        self._queued += images
        try:
            yield
        finally:
            self._queued -= images

    async def detect(
        self, pipeline: Pipeline, images: Sequence[bytes], query: Query
    ) -> list[ImageResult | RequestError]:
        """A result or an error for each image. If all are bad, the first error is raised."""
        request = object()
        futures = [pipeline.submit(image, query, request) for image in images]
        results: list[ImageResult | RequestError] = []
        try:
            for future in futures:
                try:
                    found = await asyncio.wrap_future(future)
                    self.metrics.stages(pipeline.model.name, found.seconds)
                    results.append(found)
                except RequestError as error:
                    results.append(error)
        except BaseException:  # the client has gone, or the engine has failed
            for future in futures:
                future.cancel()
            raise
        if isinstance(results[0], RequestError) and not any(
            isinstance(r, ImageResult) for r in results
        ):
            raise results[0]
        return results

    def check_health(self) -> None:
        for pipeline in self.pipelines.values():
            pipeline.check_health(self.settings.hang_seconds)
