"""The worker's models. Each is loaded once, and stays for as long as a replica uses it."""

import gc
import threading
from collections.abc import Hashable
from dataclasses import replace

from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.backends.onnxruntime import release_memory
from yoloserve.engines.loaders.sources import open_model

from ...pipeline.batcher import DeviceBatcher
from ...pipeline.local import LocalPipeline
from ...settings import Settings
from ..metrics import Metrics
from ..opener import Opener
from .messages import ModelFiles


class Shelf:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._opener = Opener(settings, choose_backend(settings.backend), metrics)
        self._loaded: dict[ModelFiles, LocalPipeline] = {}
        self._taken: dict[Hashable, ModelFiles] = {}  # by user
        self._closing: set[LocalPipeline] = set()  # one that hangs must still fail the check
        self._lock = threading.Lock()  # for those three, and never held for long
        self._loading = threading.Lock()  # replicas ask for the same model at the same time

    def take(self, user: Hashable, wanted: ModelFiles) -> DeviceBatcher:
        """Give it back even if this raises."""
        with self._lock:
            self._taken[user] = wanted
        if wanted not in self._loaded:
            with self._loading:
                if wanted not in self._loaded:
                    self._loaded[wanted] = self._load(wanted)
        return self._loaded[wanted].batcher

    def _load(self, wanted: ModelFiles) -> LocalPipeline:
        model = open_model(wanted.name, wanted.files, self._settings.input_size)
        return self._opener.open_here(replace(model, name=wanted.name, labels=wanted.labels))

    def give_back(self, user: Hashable) -> None:
        with self._lock:
            model = self._taken.pop(user, None)
            if model is None or model not in self._loaded or model in self._taken.values():
                return
            pipeline = self._loaded.pop(model)
            self._closing.add(pipeline)
        pipeline.close()
        self._closing.remove(pipeline)
        del pipeline
        gc.collect()  # a pipeline's parts refer to each other
        release_memory()

    def check_health(self) -> None:
        for pipeline in (*self._loaded.copy().values(), *self._closing.copy()):
            pipeline.check_health(self._settings.hang_seconds)
