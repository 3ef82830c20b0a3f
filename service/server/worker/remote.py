"""A replica's stand-in for a batcher that runs in the worker."""

import itertools
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pickle import PickleBuffer
from typing import Any

import numpy as np

from yoloserve.engines.errors import EngineError
from yoloserve.engines.model import Model

from ...imaging.jpeg import BaselineJpeg
from ...pipeline.batcher import Appetite
from ...pipeline.job import Job
from .channel import Channel
from .messages import Answer, Call, Detected, JobSoFar, Method, ModelFiles

OnAnswer = Callable[[Answer], None]


class RemoteBatcher:
    def __init__(
        self, model: Model, connection: socket.socket, end_worker: Callable[[], None]
    ) -> None:
        """Returns once the worker has loaded the model. It calls `end_worker` if that is frozen."""
        self._channel = Channel(connection)
        self._end_worker = end_worker
        self._numbers = itertools.count()
        self._unanswered: dict[int, OnAnswer] = {}
        self._failure: str | None = None
        self._receiver = threading.Thread(target=self._receive, name="answers", daemon=True)
        self._receiver.start()
        try:
            files = ModelFiles(model.name, model.labels, model.digest, model.files)
            self.appetite: Appetite = self._ask("open", files)
        except BaseException:
            self._channel.hang_up()
            raise

    def put_jpeg(self, job: Job, jpeg: BaselineJpeg, on_refused: Callable[[], None]) -> None:
        fields = PickleBuffer(jpeg.data), jpeg.length, jpeg.width, jpeg.height, jpeg.exif
        self._put(job, "put_jpeg", fields, on_refused)

    def put_picture(self, job: Job, picture: np.ndarray, was_jpeg: bool) -> None:
        self._put(job, "put_picture", (np.ascontiguousarray(picture), was_jpeg))

    def _put(
        self,
        job: Job,
        method: Method,
        arguments: tuple[object, ...],
        on_refused: Callable[[], None] = lambda: None,
    ) -> None:
        # A copy of the request would not equal the next copy, so its address stands for it.
        so_far = JobSoFar(id(job.request), job.query, job.submitted, job.seconds)
        number = self._call(method, (so_far, *arguments), partial(_continue, job, on_refused))
        job.future.add_done_callback(partial(self._cancel_if_unanswered, number))

    def _cancel_if_unanswered(self, number: int, _: object) -> None:
        if self._unanswered.pop(number, None):
            self._channel.send(Call(number, "cancel"))

    def describe(self) -> dict[str, Any]:
        return self._ask("describe")

    def check_health(self, patience: float) -> None:
        """The worker checks its batchers itself, and ends if one has failed."""
        if self._failure:
            raise EngineError(self._failure)

    def close(self) -> None:
        """The worker frees the model once no replica has it open."""
        self._channel.hang_up()
        self._receiver.join()

    def _ask(self, method: Method, *arguments: object) -> Any:
        answered = Future[Answer]()
        self._call(method, arguments, answered.set_result)
        answer = answered.result()
        if answer.error:
            raise answer.error
        return answer.result

    def _call(self, method: Method, arguments: tuple[object, ...], on_answer: OnAnswer) -> int:
        number = next(self._numbers)
        self._unanswered[number] = on_answer
        if self._failure:  # looked at only now, so that `_receive` cannot have missed this call
            self._deliver(Answer(number, None, EngineError(self._failure)))
        else:
            self._channel.send(Call(number, method, arguments))
        return number

    def _receive(self) -> None:
        failure = "the GPU's worker process has ended; the server's log has the cause"
        try:
            for answer in self._channel.receive():
                self._deliver(answer)
        except TimeoutError as error:
            failure = f"the GPU's worker process is frozen: {error}"
            self._end_worker()
        finally:
            self._failure = failure
            for number in self._unanswered.copy():
                self._deliver(Answer(number, None, EngineError(failure)))

    def _deliver(self, answer: Answer) -> None:
        if on_answer := self._unanswered.pop(answer.number, None):
            on_answer(answer)


def _continue(job: Job, on_refused: Callable[[], None], answer: Answer) -> None:
    detected: Detected | None = answer.result
    if answer.error:
        job.fail(answer.error)
    elif detected is None:
        job.attempt(lambda _: on_refused())
    else:
        job.windows, job.detections, job.seconds = detected
        job.attempt(job.on_detected)
