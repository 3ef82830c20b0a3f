"""Keeps one process's models to the hub's plan."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from yoloserve.engines.errors import EngineError
from yoloserve.engines.model import Model

from ...pipeline.pipeline import Pipeline
from ...query import Query
from ...settings import Settings
from ..causes import cause_of
from ..hub.messages import ModelPlan
from ..worker.wire import WorkerAway
from .reader import ModelReader
from .transfer import FoundModel, HubCalls, downloaded, upload, upload_int8
from .version import Version

log = logging.getLogger(__name__)

WORKER_SECONDS = 0.05  # between looks at whether the worker has loaded a model
ERROR_SECONDS = 5


class Follower:
    """`calibrate` gives a model's INT8 form. `retire` closes a pipeline once nobody uses it."""

    def __init__(
        self,
        hub: HubCalls,
        settings: Settings,
        calibrate: Callable[[Model], Model],
        open_pipeline: Callable[[Version], Pipeline],
        retire: Callable[[Version, Pipeline], None],
    ) -> None:
        self.plan = ModelPlan()
        self.serving: dict[Version, Pipeline] = {}
        self.pipelines: dict[str, Pipeline] = {}  # the same, by name; the first is the default
        self.failure: str | None = None  # why this process cannot serve what the others do
        self._hub, self._settings = hub, settings
        self._calibrate, self._open_pipeline, self._retire = calibrate, open_pipeline, retire
        self._reader: ModelReader | None = None
        self._waiting: dict[Version, Pipeline] = {}  # loaded, and not yet in use
        self._stopped = threading.Event()

    def start(self) -> None:
        """Returns once this process serves what the others do."""
        while not (self.serving or self._stopped.is_set()):
            self._follow()
            if self.plan.failure:
                raise EngineError(self.plan.failure)
        threading.Thread(target=self._keep_following, name="models", daemon=True).start()

    def stop(self) -> None:
        """Does not wait, as a build may be under way."""
        self._stopped.set()

    def loaded(self) -> dict[str, Pipeline]:
        """By their versions' ids."""
        return {version.id: one for version, one in (self._waiting | self.serving).items()}

    def _keep_following(self) -> None:
        while not self._stopped.is_set():
            try:
                self._follow()
                if self._reader and self._settings.watch and self.plan.serving:
                    self._reader.look(self.plan.serving, self._roll_out)
            except Exception as error:
                if not self._stopped.is_set():
                    log.error("following the models failed, and goes on: %s", cause_of(error))
                self._stopped.wait(ERROR_SECONDS)

    def _follow(self) -> None:
        """Wait a moment for the plan to change, and do as it says."""
        self.plan = plan = self._hub.sync(frozenset(self.loaded()), self.plan)
        if plan.reader != self._hub.member.name:
            self._reader = None
        elif not self._reader:
            self._reader = ModelReader(self._settings, self._hub)
        try:
            if plan.serving:
                self._catch_up(plan.serving)
                self._prepare(plan.candidate)
            elif self._reader:
                self._reader.read_first(self._publish, self._try_out)
        except WorkerAway:
            self._stopped.wait(WORKER_SECONDS)
            self.plan = replace(plan, refusal="")  # unlike any plan, so the hub answers at once

    def _catch_up(self, wanted: tuple[Version, ...]) -> None:
        if wanted == tuple(self.serving):
            return
        try:
            # Nothing is left to load, but at the start, or if this process was taken for dead.
            for version in wanted:
                self._load(version)
        except WorkerAway:
            raise
        except Exception as error:
            self.failure = cause_of(error)
            raise
        loaded = self._waiting | self.serving
        self.serving, self.failure = {version: loaded[version] for version in wanted}, None
        self._waiting = {one: pipeline for one, pipeline in loaded.items() if one not in wanted}
        self.pipelines = {version.name: loaded[version] for version in wanted}

    def _prepare(self, candidate: Version | None) -> None:
        for version in self._waiting.keys() - {candidate}:
            self._retire(version, self._waiting.pop(version))
        try:
            if candidate:
                self._load(candidate)
        except WorkerAway:
            raise
        except Exception as error:
            self._hub.refuse(candidate, cause_of(error))

    def _load(self, version: Version) -> None:
        if version.id in self.loaded():
            return
        pipeline = self._open_pipeline(version)
        if self.serving:  # a model that is to replace a working one must show that it runs
            try:
                self._run_once(pipeline)
            except TimeoutError:  # closing it would wait as long
                self.failure = f"{version.name} took over {self._settings.hang_seconds:g} s to run"
                raise EngineError(self.failure) from None
            except Exception:
                pipeline.close()
                raise
        self._waiting[version] = pipeline

    def _run_once(self, pipeline: Pipeline) -> None:
        grey = np.full((pipeline.model.height, pipeline.model.width, 3), 128, np.uint8)
        pipeline.submit(grey, Query()).result(self._settings.hang_seconds)

    def _publish(self, found: FoundModel) -> Version:
        """Give the hub what the members are to load.

        Only the reader calibrates, so that all get the same INT8 model even if the pictures change.
        """
        upload(found, self._hub)
        if self._settings.precision != "int8":
            return found.version
        with downloaded(found.version, self._hub, self._settings) as model:
            served = self._calibrate(model)
        if served is model:  # its file is in INT8
            return found.version
        return upload_int8(served.files[0], found.version, self._hub)

    @contextmanager
    def _trial(self, found: FoundModel) -> Iterator[Version]:
        """Publish and load it. Files that end this process are not given to the next."""
        self._hub.begin_trial(found.version, found.modified)
        try:
            version = self._publish(found)
            self._load(version)
            yield version
        except Exception:
            try:  # one kernel's fault spoils the CUDA context for every model
                for pipeline in self.serving.values():
                    self._run_once(pipeline)
            except Exception as error:
                self.failure = cause_of(error)
            raise
        finally:
            self._hub.end_trial(bool(self.failure))

    def _try_out(self, found: FoundModel) -> Version:
        with self._trial(found) as version:
            return version

    def _roll_out(self, found: FoundModel) -> None:
        """The reader's part. It returns when every member has the version, or raises why not."""
        with self._trial(found) as version:
            self._hub.propose(version)
            self._follow()
            while self.plan.candidate == version and not self._stopped.is_set():
                self._follow()
        if version not in self.serving:
            raise EngineError(self.plan.refusal or "the rollout was interrupted")
