"""What one server process holds: its models, its limits and its metrics."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from yoloserve.engines.cores import available_cores

from ..errors import RequestError
from ..pipeline.pipeline import Pipeline
from ..query import Query
from ..results import ImageResult
from ..settings import Settings
from ..video.cameras.config import configured_cameras
from .admission import Bodies, ImageQueue, Refusals
from .cameras.cameras import Cameras
from .gathering import Gathering
from .metrics import Metrics
from .models import Models
from .opener import OpenInWorker
from .rollout.coordinator import Coordinator
from .videos import Videos


class Replica:
    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        notice: str | None,
        scrape: Callable[[], Awaitable[bytes]],
        gpu_share: float = 1,
        coordinator: Coordinator | None = None,
        name: str = "only",
        open_in_worker: OpenInWorker | None = None,
    ) -> None:
        self.settings = settings
        self.metrics = metrics
        self.notice = notice  # tells users that the model is a stand-in
        self.scrape = scrape  # gives the metrics of all replicas together
        cameras = configured_cameras(settings)
        if cameras:  # NVDEC's frames are in this process's memory, so their pipeline must be too
            open_in_worker = None
        self.models = Models(settings, metrics, gpu_share, coordinator, name, open_in_worker)
        self.cameras = Cameras(cameras, self.models.own_pipeline)
        default_places = 256 if self.models.backend.gpus else max(64, 8 * available_cores())
        self.queue = ImageQueue(settings.max_queue or default_places)
        largest = round(settings.max_request_mib * 2**20)
        self.bodies = Bodies(largest=largest, places=self.queue.places)
        self.videos = Videos(largest)
        self.refusals = Refusals()
        self._gathering = Gathering()
        metrics.replicas.set(1)
        metrics.queue_depth.set_function(lambda: self.queue.images)

    @property
    def room(self) -> int:
        """The most requests that should be on their way here, or here, at a time."""
        waiting = self.refusals.waiting + self.cameras.listeners.count
        return self.queue.places + self.bodies.uploading + waiting

    async def detect(
        self, pipeline: Pipeline, images: Sequence[bytes], query: Query
    ) -> list[ImageResult | RequestError]:
        """A result or an error for each image. If all are bad, the first error is raised."""
        if self.models.backend.gpus:  # the CPU runs no batches
            await self._gathering.join()
        request = object()  # the images share one turn in the pipeline's queues
        futures = [pipeline.submit(image, query, request) for image in images]
        results: list[ImageResult | RequestError] = []
        errors: list[RequestError] = []
        try:
            for future in futures:
                try:
                    result = await asyncio.wrap_future(future)
                except RequestError as error:
                    results.append(error)
                    errors.append(error)
                else:
                    results.append(result)
                    self.metrics.count_stages(pipeline.model.name, result.seconds)
        except BaseException:  # the client has hung up, or the engine has failed
            for future in futures:
                future.cancel()
            raise
        if len(errors) == len(results):
            raise errors[0]
        return results

    def check_health(self) -> None:
        self.models.check_health()
