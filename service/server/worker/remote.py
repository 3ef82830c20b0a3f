"""A replica's stand-in for a batcher that runs in the worker."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pickle import PickleBuffer
from typing import Any

import numpy as np

from yoloserve.engines.model import Model

from ...imaging.jpeg import BaselineJpeg
from ...pipeline.batcher import Appetite
from ...pipeline.intake import SMALL
from ...pipeline.job import Job
from .client import Client, WorkerLost
from .messages import Answer, Detected, JobSoFar, Method, ModelFiles


class RemoteBatcher:
    def __init__(self, model: Model, connect: Callable[[], Client]) -> None:
        """Returns once the worker has loaded the model."""
        files = ModelFiles(model.name, model.labels, model.digest, model.files)
        with ExitStack() as opened:
            # A channel is first in, first out, so pictures that would hold it up have their own.
            self._quick = opened.enter_context(closing(connect()))
            self._bulky = opened.enter_context(closing(connect()))
            self.appetite: Appetite = self._quick.ask("open", files)
            self._bulky.ask("open", files)
            self._opened = opened.pop_all()
        self._cancelled = 0  # jobs so far

    def put_jpeg(self, job: Job, jpeg: BaselineJpeg, on_refused: Callable[[], None]) -> None:
        fields = PickleBuffer(jpeg.data), jpeg.length, jpeg.width, jpeg.height, jpeg.exif
        self._put(self._quick, job, "put_jpeg", fields, on_refused)

    def put_picture(self, job: Job, picture: np.ndarray, was_jpeg: bool) -> None:
        height, width, _ = picture.shape
        client = self._bulky if job.query.tile or width * height > SMALL else self._quick
        self._put(client, job, "put_picture", (np.ascontiguousarray(picture), was_jpeg))

    def _put(
        self,
        client: Client,
        job: Job,
        method: Method,
        arguments: tuple[object, ...],
        on_refused: Callable[[], None] = lambda: None,
    ) -> None:
        # A copy of the request would not equal the next copy, so its address stands for it. A later
        # request may get that address, and must not queue behind the views of a cancelled one.
        request = id(job.request), self._cancelled
        so_far = JobSoFar(request, job.query, job.submitted, job.seconds)
        number = client.call(method, (so_far, *arguments), partial(_continue, job, on_refused))
        job.future.add_done_callback(partial(self._cancel_if_unanswered, client, number))

    def _cancel_if_unanswered(self, client: Client, number: int, _: object) -> None:
        if client.cancel(number):
            self._cancelled += 1

    def describe(self) -> dict[str, Any]:
        return self._quick.ask("describe")

    def check_health(self, patience: float) -> None:
        """The worker checks its batchers itself, and ends if one has failed."""
        if failure := self._quick.failure or self._bulky.failure:
            raise WorkerLost(failure)

    def close(self) -> None:
        """The worker frees the model once no replica has it open."""
        self._opened.close()


def _continue(job: Job, on_refused: Callable[[], None], answer: Answer) -> None:
    detected: Detected | None = answer.result
    if answer.error:
        job.fail(answer.error)
    elif detected is None:
        job.attempt(lambda _: on_refused())
    else:
        job.windows, job.detections, job.seconds = detected
        job.attempt(job.on_detected)
