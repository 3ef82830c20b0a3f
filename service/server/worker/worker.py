"""The worker's side: it holds one pipeline for each model, and answers the replicas' calls."""

import gc
import logging
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.backends.onnxruntime import release_memory
from yoloserve.engines.loaders.sources import open_model
from yoloserve.plugins.errors import Error

from ...pipeline.pipeline import Pipeline
from ...settings import Settings
from ..causes import cause_of
from ..metrics import Metrics
from ..opener import Opener
from .channel import Channel
from .messages import Answer, Call, ModelFiles

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings, metrics: Metrics, address: Path) -> None:
        self._pipelines = _Pipelines(settings, metrics)
        self._address = address
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(address))
        address.chmod(0o600)  # whoever connects can run code here
        self._listener.listen()
        self._sessions: set[_Session] = set()
        self._last_used = time.monotonic()
        threading.Thread(target=self._accept, name="accept", daemon=True).start()

    @property
    def idle_seconds(self) -> float:
        """For how long no replica has been connected."""
        return 0 if self._sessions else time.monotonic() - self._last_used

    def check_health(self) -> None:
        self._pipelines.check_health()

    def close(self) -> None:
        """Hang up on the replicas. It does not wait, as a pipeline may hang."""
        self._address.unlink(missing_ok=True)
        with suppress(OSError):  # it is closed already
            self._listener.shutdown(socket.SHUT_RDWR)
        for session in self._sessions.copy():
            session.channel.hang_up()

    def _accept(self) -> None:
        with self._listener, suppress(OSError):  # `close` has shut it down
            while True:
                session = _Session(Channel(self._listener.accept()[0]), self._pipelines)
                self._sessions.add(session)
                threading.Thread(target=self._run, args=[session], daemon=True).start()

    def _run(self, session: "_Session") -> None:
        try:
            session.run()
        finally:
            self._last_used = time.monotonic()
            self._sessions.discard(session)


class _Pipelines:
    """Each is open for as long as a session uses it."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._opener = Opener(settings, choose_backend(settings.backend), metrics)
        self._used: dict[_Session, Pipeline] = {}
        self._lock = threading.Lock()  # replicas ask for the same model at the same time

    def take(self, session: "_Session", wanted: ModelFiles) -> Pipeline:
        with self._lock:
            pipeline = self._find(wanted) or self._open(wanted)
            self._used[session] = pipeline
        return pipeline

    def _find(self, wanted: ModelFiles) -> Pipeline | None:
        for session, pipeline in self._used.items():
            if session.model == wanted:
                return pipeline
        return None

    def _open(self, wanted: ModelFiles) -> Pipeline:
        model = open_model(wanted.name, wanted.files, self._settings.input_size)
        return self._opener.open(replace(model, name=wanted.name, labels=wanted.labels))

    def give_back(self, session: "_Session") -> None:
        with self._lock:
            pipeline = self._used.pop(session, None)
            if pipeline is None or pipeline in self._used.values():
                return
        pipeline.close()
        del pipeline
        gc.collect()  # a pipeline's parts refer to each other
        release_memory()

    def check_health(self) -> None:
        for pipeline in self._used.copy().values():
            pipeline.check_health(self._settings.hang_seconds)


class _Session:
    """One replica's calls for one model."""

    def __init__(self, channel: Channel, pipelines: _Pipelines) -> None:
        self.channel = channel
        self.model: ModelFiles | None = None
        self._pipelines = pipelines
        self._pipeline: Pipeline
        self._unfinished: dict[int, Future[Any]] = {}

    def run(self) -> None:
        """Returns when the replica has hung up, or is frozen."""
        try:
            with suppress(TimeoutError):
                for call in self.channel.receive():
                    self._attempt(call)
                    del call  # or its image would be held until the next one comes
        finally:
            for future in self._unfinished.copy().values():
                future.cancel()
            vars(self).pop("_pipeline", None)
            self._pipelines.give_back(self)

    def _attempt(self, call: Call) -> None:
        try:
            self._handle(call)
        except Exception as error:
            self._send_error(call.number, error)

    def _handle(self, call: Call) -> None:
        match call.method:
            case "submit":
                image, query, request = call.arguments
                turn = None if request is None else (self, request)
                self._answer_later(call.number, self._pipeline.submit(image, query, turn))
            case "draw":
                self._answer_later(call.number, self._pipeline.draw(*call.arguments))
            case "cancel":
                if future := self._unfinished.get(call.number):
                    future.cancel()
            case "describe":
                self.channel.send(Answer(call.number, self._pipeline.describe()))
            case "open":
                (self.model,) = call.arguments
                self._pipeline = self._pipelines.take(self, *call.arguments)
                self.channel.send(Answer(call.number, self._pipeline.images_ahead))

    def _answer_later(self, number: int, future: Future[Any]) -> None:
        self._unfinished[number] = future
        future.add_done_callback(partial(self._answer, number))

    def _answer(self, number: int, future: Future[Any]) -> None:
        del self._unfinished[number]
        if future.cancelled():
            return
        if error := future.exception():
            self._send_error(number, error)
        else:
            self.channel.send(Answer(number, future.result()))

    def _send_error(self, number: int, error: BaseException) -> None:
        """Only our own errors are sure to survive pickling, and no traceback does."""
        if not isinstance(error, Error):
            log.error("a call to the GPU's worker failed", exc_info=error)
            error = RuntimeError(cause_of(error))
        self.channel.send(Answer(number, None, error))
