"""A process's models, each with its pipeline."""

import gc
import logging
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from yoloserve.engines.backends.choice import Backend, choose_backend
from yoloserve.engines.backends.onnxruntime import release_memory
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallback, Fallbacks
from yoloserve.engines.model import Model

from ..errors import NotFound
from ..imaging.decode import silence_decoders
from ..pipeline.gpu.batcher import GpuBatcher
from ..pipeline.int8 import at_precision
from ..pipeline.intake import LargeImages
from ..pipeline.local import LocalPipeline
from ..pipeline.pipeline import Pipeline
from ..settings import Settings
from .hub.messages import ModelPlan
from .metrics import Metrics
from .rollout.follower import Follower
from .rollout.transfer import HubCalls, downloaded
from .rollout.version import Version
from .worker.link import WorkerLink
from .worker.wire import WorkerAddress

log = logging.getLogger(__name__)

GRACE_SECONDS = 2.0  # for a caller that has asked for a pipeline, and is about to submit to it


class Models:
    def __init__(
        self, settings: Settings, metrics: Metrics, hub: HubCalls, worker: WorkerAddress | None
    ) -> None:
        silence_decoders()
        # A token for each request or link that may keep a pipeline, with its version's id if that
        # is known. A pipeline that is replaced waits for them.
        self.users: dict[object, str | None] = {}
        self._settings, self._metrics, self._hub, self._worker = settings, metrics, hub, worker
        self._large_images = LargeImages()
        self._follower = Follower(hub, settings, self._calibrate, self._open, self._retire)
        self.start, self.stop, self.loaded = (
            self._follower.start,
            self._follower.stop,
            self._follower.loaded,
        )

    @cached_property
    def _backend(self) -> Backend:
        if self._hub.member.role != "worker":
            return choose_backend("cpu")
        if not (backend := choose_backend(self._settings.backend)).gpus:
            log.warning("a replica has a GPU, but runs on the CPU: %s", backend.reason)
        return backend

    def _open(self, version: Version) -> Pipeline:
        """The one place that decides where a model runs: in the worker, if it runs on a GPU."""
        if self._worker and (link := WorkerLink.open(self._worker, version.id)):
            fallbacks = Fallbacks(version.name)
            batcher = GpuBatcher(link.model, link, fallbacks)
            limits = self._settings.max_pixels, self._large_images
            pipeline = Pipeline(link.model, batcher, fallbacks, *limits)
        else:
            with downloaded(version, self._hub, self._settings) as model:
                pipeline = self._open_here(model)
        self._metrics.watch_fallbacks(version.name, pipeline.fallbacks)
        return pipeline

    def _open_here(self, model: Model) -> LocalPipeline:
        options = self._settings.options
        return LocalPipeline(
            model,
            self._backend,
            replace(options, calibration=None) if model.int8 else options,  # the reader has used it
            preprocess=self._settings.preprocess,
            large_images=self._large_images,
            max_pixels=self._settings.max_pixels,
            on_batch=self._metrics.batch_size.labels(model.name).observe,
        )

    def _calibrate(self, model: Model) -> Model:
        return at_precision(model, self._settings.options, self._backend)

    def _retire(self, version: Version, pipeline: Pipeline) -> None:
        def close(retired: list[Pipeline]) -> None:
            earlier = {user for user, id in self.users.copy().items() if id in (None, version.id)}
            time.sleep(GRACE_SECONDS)
            while earlier & self.users.copy().keys():
                time.sleep(0.1)
            retired.pop().close()
            gc.collect()  # a pipeline's parts refer to each other
            release_memory()

        threading.Thread(target=close, args=[[pipeline]], daemon=True).start()

    def pipeline(self, name: str | None) -> Pipeline:
        """Ask again for each image, or stand in `users`: with --watch a pipeline is replaced."""
        pipelines = self.pipelines
        if not name:
            return next(iter(pipelines.values()))
        if name not in pipelines:
            raise NotFound(f"there is no model {name[:100]!r}; there are {', '.join(pipelines)}")
        return pipelines[name]

    @property
    def pipelines(self) -> dict[str, Pipeline]:
        return self._follower.pipelines

    @property
    def plan(self) -> ModelPlan:
        return self._follower.plan

    @property
    def errors(self) -> Mapping[str, str]:
        """By a model's name, why its present files are not served. It may be a new model."""
        return self.plan.errors

    def fallbacks(self) -> dict[str, list[Fallback]]:
        return {name: pipeline.fallbacks.so_far() for name, pipeline in self.pipelines.items()}

    def describe(self) -> list[dict[str, Any]]:
        """The entries of /models, but for the fallbacks, which the hub sums."""
        return [
            pipeline.describe() | {"sha256": version.sha256, "error": self.errors.get(version.name)}
            for version, pipeline in self._follower.serving.items()
        ]

    def check_health(self) -> None:
        """Raise if only a new process would help."""
        if failure := self._follower.failure or self.plan.failure:
            raise EngineError(f"this process cannot load what the others serve: {failure}")
        for pipeline in self.pipelines.values():
            pipeline.check_health(self._settings.hang_seconds)
