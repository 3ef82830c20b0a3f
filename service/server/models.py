"""A replica's models, each with its pipeline."""

import gc
import tempfile
import threading
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.backends.onnxruntime import release_memory
from yoloserve.engines.errors import EngineError
from yoloserve.engines.model import Model

from ..errors import NotFound
from ..pipeline.int8 import at_precision
from ..pipeline.local import LocalPipeline
from ..pipeline.pipeline import Pipeline
from ..settings import Settings
from .metrics import Metrics
from .opener import Opener, OpenInWorker
from .rollout.coordinator import Coordinator
from .rollout.follower import Follower
from .rollout.version import Version

GRACE_SECONDS = 2.0  # for a caller that has asked for a pipeline, and is about to submit to it


class Models:
    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        gpu_share: float = 1,
        coordinator: Coordinator | None = None,
        replica: str = "only",
        open_in_worker: OpenInWorker | None = None,
    ) -> None:
        """The replicas of a server share a `coordinator`. Without one, this is the only replica.

        Without `open_in_worker`, the networks run in this process.
        """
        self.backend = choose_backend(settings.backend)
        self.pipelines: dict[str, Pipeline] = {}  # by name; the first is the default
        # A token for each request that may keep a pipeline. One that is replaced waits for them.
        self.requests: set[object] = set()
        self._served: Mapping[Version, Pipeline] = {}
        self._settings = settings
        if coordinator is None:
            self._folder = tempfile.TemporaryDirectory(prefix="yoloserve-")
            coordinator = Coordinator(Path(self._folder.name))
        calibrate = partial(at_precision, options=settings.options, backend=self.backend)
        self._opener = Opener(settings, self.backend, metrics, gpu_share, open_in_worker)
        self._follower = Follower(
            replica, coordinator, settings, calibrate, self._open, self._serve
        )
        self._follower.start()
        metrics.watch_models(self._has_errors)

    def _open(self, model: Model) -> Pipeline:
        """Every model comes through here, at the start and with --watch."""
        return self._opener.open(model)

    def _serve(self, served: Mapping[Version, Pipeline]) -> None:
        before, self._served = self._served, served
        self.pipelines = {version.name: pipeline for version, pipeline in served.items()}
        if replaced := [before[version] for version in before.keys() - served.keys()]:
            threading.Thread(target=self._retire, args=[replaced], daemon=True).start()

    def _retire(self, replaced: list[Pipeline]) -> None:
        earlier = self.requests.copy()
        time.sleep(GRACE_SECONDS)
        while earlier & self.requests:
            time.sleep(0.1)
        while replaced:
            replaced.pop().close()
        gc.collect()  # a pipeline's parts refer to each other
        release_memory()

    def pipeline(self, name: str | None) -> Pipeline:
        """Ask again for each image, or stand in `requests`: with --watch a pipeline is replaced."""
        pipelines = self.pipelines
        if not name:
            return next(iter(pipelines.values()))
        if name not in pipelines:
            raise NotFound(f"there is no model {name[:100]!r}; there are {', '.join(pipelines)}")
        return pipelines[name]

    def own_pipeline(self, name: str) -> LocalPipeline:
        """For a camera. A replica with cameras uses no worker, as it decodes on the GPU itself."""
        pipeline = self.pipeline(name)
        assert isinstance(pipeline, LocalPipeline)
        return pipeline

    @property
    def errors(self) -> Mapping[str, str]:
        """By a model's name, why its present files are not served. It may be a new model."""
        return self._follower.plan.errors

    def describe(self) -> list[dict[str, Any]]:
        """The entries of /models. It may wait for the worker."""
        return [
            pipeline.describe() | {"sha256": version.sha256, "error": self.errors.get(version.name)}
            for version, pipeline in self._served.items()
        ]

    def _has_errors(self) -> dict[str, bool]:
        """The server's metrics are the sum of its replicas', so only one of them counts errors."""
        errors = self.errors if self._follower.is_reader else {}
        return {name: name in errors for name in (*self.pipelines, *errors)}

    def check_health(self) -> None:
        if failure := self._follower.failure:
            raise EngineError(f"this replica cannot load what the others serve: {failure}")
        for pipeline in self.pipelines.values():
            pipeline.check_health(self._settings.hang_seconds)

    def stop_watching(self) -> None:
        self._follower.stop()
