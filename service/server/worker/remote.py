"""A replica's stand-in for a pipeline that runs in the worker."""

import itertools
import socket
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from yoloserve.engines.errors import EngineError
from yoloserve.engines.model import Model

from ...query import Query
from ...results import Detection, ImageResult
from .channel import Channel
from .messages import Answer, Call, Method, ModelFiles


class RemotePipeline:
    def __init__(
        self, model: Model, connection: socket.socket, end_worker: Callable[[], None]
    ) -> None:
        """Returns once the worker has loaded the model. It calls `end_worker` if that is frozen."""
        self.model = model
        self._channel = Channel(connection)
        self._end_worker = end_worker
        self._numbers = itertools.count()
        self._unanswered: dict[int, Future[Any]] = {}
        self._failure: str | None = None
        self._receiver = threading.Thread(target=self._receive, name="answers", daemon=True)
        self._receiver.start()
        try:
            files = ModelFiles(model.name, model.labels, model.digest, model.files)
            self.images_ahead: int = self._call("open", files).result()
        except BaseException:
            self._channel.hang_up()
            raise

    def submit(
        self, image: bytes | np.ndarray, query: Query, request: Hashable | None = None
    ) -> Future[ImageResult]:
        # A copy of `request` would not equal the next copy, so its address stands for it.
        return self._call("submit", image, query, None if request is None else id(request))

    def draw(self, data: bytes, detections: Sequence[Detection]) -> Future[bytes]:
        return self._call("draw", data, detections)

    def describe(self) -> dict[str, Any]:
        return self._call("describe").result()

    def check_health(self, patience: float) -> None:
        """The worker checks its pipelines itself, and ends if one has failed."""
        if self._failure:
            raise EngineError(self._failure)

    def close(self) -> None:
        """Finish the images under way. The worker frees the model once no replica has it open."""
        for future in self._unanswered.copy().values():
            with suppress(CancelledError):
                future.exception()
        self._channel.hang_up()
        self._receiver.join()

    def _call(self, method: Method, *arguments: object) -> Future[Any]:
        number, future = next(self._numbers), Future[Any]()
        self._unanswered[number] = future
        future.add_done_callback(partial(self._forget, number))
        if self._failure:  # looked at only now, so that `_receive` cannot have missed this call
            self._settle(Answer(number, None, EngineError(self._failure)))
        else:
            self._channel.send(Call(number, method, arguments))
        return future

    def _forget(self, number: int, future: Future[Any]) -> None:
        del self._unanswered[number]
        if future.cancelled() and not self._failure:
            self._channel.send(Call(number, "cancel"))

    def _receive(self) -> None:
        failure = "the GPU's worker process has ended; the server's log has the cause"
        try:
            for answer in self._channel.receive():
                self._settle(answer)
        except TimeoutError as error:
            failure = f"the GPU's worker process is frozen: {error}"
            self._end_worker()
        finally:
            self._failure = failure
            for number in self._unanswered.copy():
                self._settle(Answer(number, None, EngineError(failure)))

    def _settle(self, answer: Answer) -> None:
        if future := self._unanswered.get(answer.number):
            with suppress(InvalidStateError):  # it was cancelled meanwhile
                if answer.error:
                    future.set_exception(answer.error)
                else:
                    future.set_result(answer.result)
