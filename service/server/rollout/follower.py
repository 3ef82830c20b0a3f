"""Keeps one replica's models to the coordinator's plan."""

import logging
import threading
from collections.abc import Callable, Mapping

import numpy as np

from yoloserve.engines.errors import EngineError
from yoloserve.engines.model import Model

from ...pipeline.pipeline import Pipeline
from ...query import Query
from ...settings import Settings
from ..causes import cause_of
from ..worker.client import WorkerLost
from .coordinator import Coordinator, Plan
from .reader import Reader
from .transfer import Reading, downloaded, upload, upload_int8
from .version import Version

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0


class Follower:
    """`open_pipeline` prepares a model. `serve` puts pipelines to use, and closes earlier ones.

    `calibrate` gives a model's INT8 form.
    """

    def __init__(
        self,
        replica: str,
        coordinator: Coordinator,
        settings: Settings,
        calibrate: Callable[[Model], Model],
        open_pipeline: Callable[[Model], Pipeline],
        serve: Callable[[Mapping[Version, Pipeline]], None],
    ) -> None:
        self._replica = replica
        self._coordinator = coordinator
        self._settings = settings
        self._calibrate = calibrate
        self._open_pipeline = open_pipeline
        self._serve = serve
        self._reader: Reader | None = None
        self._serving: dict[Version, Pipeline] = {}
        self._waiting: dict[Version, Pipeline] = {}  # loaded, and not yet in use
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watch", daemon=True)
        self.plan = Plan(revision=-1)
        self.failure: str | None = None  # why this replica cannot serve what the others do

    @property
    def is_reader(self) -> bool:
        return self.plan.reader == self._replica

    def start(self) -> None:
        """Returns once this replica serves what the others do."""
        while not self._serving or tuple(self._serving) != self.plan.serving:
            if self.plan.serving:
                self._catch_up()
            elif self._reader:
                self._reader.read_first(self._publish, self._load)
            self._sync(patience=0 if self.plan.serving else POLL_SECONDS)
        if self._settings.watch:
            self._thread.start()

    def stop(self) -> None:
        """Does not wait, as a build may be under way."""
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.is_set():
            try:
                self._follow()
                if self._reader:
                    self._reader.look(self.plan.serving, self._roll_out)
            except Exception as error:
                log.error("watching the models failed, and goes on: %s", cause_of(error))
                self._stopped.wait(5 * POLL_SECONDS)

    def _sync(self, patience: float) -> None:
        loaded = frozenset(version.id for version in self._serving | self._waiting)
        self.plan = self._coordinator.sync(self._replica, loaded, self.plan.revision, patience)
        if not self.is_reader:
            self._reader = None
        elif not self._reader:
            self._reader = Reader(self._settings, self._coordinator)

    def _follow(self) -> None:
        """Wait a moment for the plan to change, and do as it says."""
        self._sync(patience=POLL_SECONDS)
        self._catch_up()
        candidate = self.plan.candidate
        for version in self._waiting.keys() - {candidate}:
            self._waiting.pop(version).close()
        if candidate and candidate not in self._serving | self._waiting:
            try:
                self._load(candidate)
            except Exception as error:
                self._coordinator.refuse(candidate, cause_of(error))

    def _catch_up(self) -> None:
        wanted = self.plan.serving
        if wanted == tuple(self._serving):
            return
        try:
            # Nothing is left to load, but at the start, or if this replica was taken for dead.
            for version in wanted:
                if version not in self._serving | self._waiting:
                    self._load(version)
        except Exception as error:
            self.failure = cause_of(error)
            raise
        self._serving = {one: self._serving.get(one) or self._waiting.pop(one) for one in wanted}
        self._serve(self._serving)
        self.failure = None

    def _load(self, version: Version) -> None:
        with downloaded(version, self._coordinator, self._settings) as model:
            pipeline = self._open_pipeline(model)
        if self._serving:  # a model that is to replace a working one must show that it runs
            grey = np.full((model.height, model.width, 3), 128, np.uint8)
            try:
                pipeline.submit(grey, Query()).result()
            except Exception:
                pipeline.close()
                raise
        self._waiting[version] = pipeline

    def _publish(self, reading: Reading) -> Version:
        """Give the coordinator what the replicas are to load.

        Only the reader calibrates, so that all get the same INT8 model even if the pictures change.
        """
        upload(reading, self._coordinator)
        if self._settings.precision != "int8":
            return reading.version
        with downloaded(reading.version, self._coordinator, self._settings) as model:
            served = self._calibrate(model)
        if served is model:  # its file is in INT8
            return reading.version
        return upload_int8(served.files[0], reading.version, self._coordinator)

    def _roll_out(self, reading: Reading) -> None:
        """The reader's part. It returns when every replica has the version, or raises why not."""
        self._coordinator.begin_trial(reading.version, reading.modified)
        try:
            version = self._publish(reading)
            self._load(version)
            self._coordinator.propose(version)
            self._follow()
            while self.plan.candidate == version and not self._stopped.is_set():
                self._follow()
        except WorkerLost:
            self._coordinator.condemn_trial()
            raise
        finally:
            self._coordinator.end_trial()
        if version not in self._serving:
            raise EngineError(self.plan.refusal or "the rollout was interrupted")
