"""The worker's end of a channel: one replica's calls for one model."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from yoloserve.plugins.errors import Error

from ...imaging.jpeg import BaselineJpeg
from ...pipeline.batcher import DeviceBatcher
from ...pipeline.job import Job
from ..causes import cause_of
from .channel import Channel
from .messages import Answer, Call, Detected, JobSoFar
from .shelf import Shelf

log = logging.getLogger(__name__)

UPLOADERS = 2  # threads that copy decoded pictures to the GPU, while this one reads on


class Session:
    def __init__(self, channel: Channel, shelf: Shelf) -> None:
        self.channel = channel
        self._shelf = shelf
        self._batcher: DeviceBatcher
        self._uploaders = ThreadPoolExecutor(UPLOADERS, "upload")
        self._unfinished: dict[int, Future[Any]] = {}  # by the call's number

    def run(self) -> None:
        """Returns when the replica has hung up, or is frozen."""
        try:
            with suppress(TimeoutError):
                for call in self.channel.receive():
                    self._attempt(call)
                    del call  # or its picture would be held until the next one comes
        finally:
            for future in self._unfinished.copy().values():
                future.cancel()
            self._uploaders.shutdown()
            vars(self).pop("_batcher", None)
            self._shelf.give_back(self)

    def _attempt(self, call: Call) -> None:
        try:
            self._handle(call)
        except Exception as error:
            self._send_error(call.number, error)

    def _handle(self, call: Call) -> None:
        match call.method, call.arguments:
            case "put_jpeg", (so_far, *fields):
                job = self._new_job(call.number, so_far)
                self._batcher.put_jpeg(job, BaselineJpeg(*fields), partial(job.succeed, None))
            case "put_picture", (so_far, picture, was_jpeg):
                job = self._new_job(call.number, so_far)
                self._uploaders.submit(job.attempt, self._batcher.put_picture, picture, was_jpeg)
            case "cancel", _:
                if future := self._unfinished.get(call.number):
                    future.cancel()
            case "describe", _:
                self.channel.send(Answer(call.number, self._batcher.describe()))
            case "open", (wanted,):
                self._batcher = self._shelf.take(self, wanted)
                self.channel.send(Answer(call.number, self._batcher.appetite))

    def _new_job(self, number: int, so_far: JobSoFar) -> Job:
        job = Job(
            request=(self, so_far.request),
            query=so_far.query,
            on_detected=_succeed,
            submitted=so_far.submitted,
            seconds=so_far.seconds,
        )
        self._unfinished[number] = job.future
        job.future.add_done_callback(partial(self._answer, number))
        return job

    def _answer(self, number: int, future: Future[Any]) -> None:
        del self._unfinished[number]
        if future.cancelled():
            return
        if error := future.exception():
            self._send_error(number, error)
        else:
            self.channel.send(Answer(number, future.result()))

    def _send_error(self, number: int, error: BaseException) -> None:
        is_ours = isinstance(error, Error)  # no other is sure to survive pickling
        if not is_ours:
            log.error("a call to the GPU's worker failed", exc_info=error)
        error.__traceback__ = error.__context__ = None  # these hold the job, and so its picture
        self.channel.send(Answer(number, None, error if is_ours else RuntimeError(cause_of(error))))


def _succeed(job: Job) -> None:
    job.succeed(Detected(job.windows, job.detections, job.seconds))
