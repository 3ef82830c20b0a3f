"""What a replica holds: its models, its limits and its view of the cameras."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from yoloserve.engines.cores import available_cores

from ..errors import RequestError
from ..pipeline.pipeline import Pipeline
from ..query import Query
from ..results import ImageResult
from .admission import Bodies, ImageQueue, Refusals
from .cameras.view import CameraView
from .member import Member
from .videos import Videos


class Replica:
    def __init__(self, member: Member, notice: str | None = None) -> None:
        """`member` has started. A `notice` tells users that the model is a stand-in."""
        self.member, self.notice = member, notice
        self.settings, self.metrics, self.models = member.settings, member.metrics, member.models
        self.cameras = CameraView(member)
        is_gpu = any(pipeline.device.is_gpu for pipeline in self.models.pipelines.values())
        default_places = 256 if is_gpu else max(64, 8 * available_cores())
        self.queue = ImageQueue(self.settings.max_queue or default_places)
        largest = round(self.settings.max_request_mib * 2**20)
        self.bodies = Bodies(largest=largest, places=self.queue.places)
        self.videos = Videos(largest)
        self.refusals = Refusals()
        self.metrics.replicas.set(1)
        self.metrics.queue_depth.set_function(lambda: self.queue.images)

    @property
    def room(self) -> int:
        """The most requests that should be on their way here, or here, at a time."""
        waiting = self.refusals.waiting + self.cameras.streams
        return self.queue.places + self.bodies.uploading + waiting

    async def detect(
        self, pipeline: Pipeline, images: Sequence[bytes], query: Query
    ) -> list[ImageResult | RequestError]:
        """A result or an error for each image. If all are bad, the first error is raised."""
        request = object()  # the images share one turn in the pipeline's queues
        futures = [pipeline.submit(image, query, request) for image in images]
        results: list[ImageResult | RequestError] = []
        errors: list[RequestError] = []
        try:
            # Once the last has ended, so have most others, and they need no wait of their own.
            for future in reversed(futures):
                try:
                    result = future.result() if future.done() else await asyncio.wrap_future(future)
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
            raise errors[-1]
        return results[::-1]

    async def describe_models(self) -> list[dict[str, Any]]:
        fallbacks = await self.member.ask("fallbacks", self.member.identity.launch)
        return [
            entry | {"fallbacks": list(map(asdict, fallbacks.get(entry["name"], ())))}
            for entry in self.models.describe()
        ]

    def check_ready(self) -> None:
        self.member.check_health()
        for pipeline in self.models.pipelines.values():
            pipeline.check_ready()
