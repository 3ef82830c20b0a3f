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
        self._lock = threading.Lock()  # replicas ask for the same model at the same time

    def take(self, user: Hashable, wanted: ModelFiles) -> DeviceBatcher:
        with self._lock:
            if wanted not in self._loaded:
                model = open_model(wanted.name, wanted.files, self._settings.input_size)
                model = replace(model, name=wanted.name, labels=wanted.labels)
                self._loaded[wanted] = self._opener.open_here(model)
            self._taken[user] = wanted
            return self._loaded[wanted].batcher

    def give_back(self, user: Hashable) -> None:
        with self._lock:
            model = self._taken.pop(user, None)
            if model is None or model in self._taken.values():
                return
            self._loaded.pop(model).close()
        gc.collect()  # a pipeline's parts refer to each other
        release_memory()

    def check_health(self) -> None:
        for pipeline in self._loaded.copy().values():
            pipeline.check_health(self._settings.hang_seconds)
