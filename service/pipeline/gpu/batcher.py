"""Turns jobs into records for a GPU's executor, and its answers into the jobs' detections."""

import itertools
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.model import Model
from yoloserve.plugins.errors import OutOfGpuMemory

from ...imaging import tiling
from ...imaging.jpeg import PlainJpeg
from ...imaging.resize import to_input
from ...imaging.tiff import exif_orientation
from ...results import Detections
from ..batcher import Batcher
from ..job import Job
from .frame import FrameFormat, GpuFrame, HostFrame, VideoDecoder, VideoFormat
from .link import Link, Shared
from .nvdec_pool import NvDecPool
from .records import (
    ANSWER_STRUCT,
    COLUMNS,
    HEADER,
    STAGES,
    Kind,
    Layout,
    Outcome,
    Source,
    pack_cancel,
    pack_view,
)


@dataclass(slots=True)
class _Sent:
    job: Job
    picture: object  # held until every view is answered: even once cancelled, it may be being read
    on_refused: Callable[[], None]
    unanswered: int


class GpuBatcher(Batcher):
    def __init__(self, model: Model, link: Link, fallbacks: Fallbacks) -> None:
        self.info = link.info
        self._model = model
        self._link = link
        self._fallbacks = fallbacks
        self._tickets = itertools.count(secrets.randbits(62))  # unlike any other batcher's
        self._sent: dict[int, _Sent] = {}  # by ticket
        self._ahead = Counter[Hashable]()  # each request's unanswered views
        self._lock = threading.Lock()
        self._resizer = ThreadPoolExecutor(1, "resize")
        self.nvdec_pool = NvDecPool(link.open_video)
        link.start(self)

    # From a job to its records.

    def put_jpeg(self, job: Job, jpeg: PlainJpeg, on_refused: Callable[[], None]) -> None:
        """It calls `on_refused` if the GPU cannot decode this file."""
        layout = Layout.dense(jpeg.width, jpeg.height, 3)
        if jpeg.exif:
            layout = layout.upright(exif_orientation(jpeg.exif))
        job.windows = tiling.windows(layout.width, layout.height, job.query)
        shared = self._link.share(np.frombuffer(jpeg.data, np.uint8, jpeg.length))
        kind = Kind.PROGRESSIVE if jpeg.is_progressive else Kind.JPEG
        source = Source(kind, shared.place, jpeg.length, jpeg.width, jpeg.height)
        self._send(job, source, [layout] * len(job.windows), shared, on_refused)

    def put_picture(self, job: Job, picture: np.ndarray, was_jpeg: bool) -> None:
        if was_jpeg and self.info.jpeg_decoder != "none":
            self._fallbacks.report(
                "jpeg_on_cpu",
                "the CPU decodes a JPEG that the GPU's decoder does not take, such as a "
                "very large one; /metrics counts further ones",
            )
        height, width, channels = picture.shape
        job.windows = tiling.windows(width, height, job.query)
        if self.info.preprocess == "opencv":
            self._put_resized(job, picture)
            return
        shared = self._link.share(picture)
        source = Source(Kind.PIXELS, shared.place, picture.nbytes)
        layouts = [Layout.dense(width, height, channels)] * len(job.windows)
        self._send(job, source, layouts, shared, partial(self._resize_instead, job, shared))

    def _resize_instead(self, job: Job, shared: Shared) -> None:
        self._fallbacks.report(
            "resize_on_cpu",
            "the CPU resizes a picture for which the GPU lacks the memory; /metrics counts "
            "further ones",
        )
        self._resizer.submit(job.attempt, lambda job: self._put_resized(job, shared.array))

    def _put_resized(self, job: Job, picture: np.ndarray) -> None:
        inputs = np.stack([to_input(window.crop(picture), self._model) for window in job.windows])
        shared = self._link.share(inputs)
        source = Source(Kind.PIXELS, shared.place, inputs.nbytes)
        layouts = [Layout(0, 0, 0, 0, 0, index * one.nbytes) for index, one in enumerate(inputs)]
        on_refused = partial(job.fail, OutOfGpuMemory("the GPU is out of memory"))
        self._send(job, source, layouts, shared, on_refused)

    def open_video(self, codec: str, format: FrameFormat, reorders: bool) -> VideoDecoder:
        return self._link.open_video(VideoFormat(codec, format, reorders))

    def put_frame(self, job: Job, frame: GpuFrame) -> None:
        job.windows = tiling.windows(*frame.format.upright_size, job.query)
        layouts = [Layout.of_video(frame.format)] * len(job.windows)
        on_refused = partial(job.fail, EngineError("the frame was lost with the GPU's worker"))
        self._send(job, Source(Kind.FRAME, frame.number), layouts, frame, on_refused)

    def put_planes(self, job: Job, frame: HostFrame, on_refused: Callable[[], None]) -> None:
        job.windows = tiling.windows(*frame.format.upright_size, job.query)
        layouts = [Layout.of_video(frame.format)] * len(job.windows)
        shared = self._link.share(frame.planes)
        source = Source(Kind.PIXELS, shared.place, frame.format.nbytes)
        self._send(job, source, layouts, shared, on_refused)

    def _send(
        self,
        job: Job,
        source: Source,
        layouts: Sequence[Layout],
        picture: object,
        on_refused: Callable[[], None],
    ) -> None:
        with self._lock:
            ticket, ahead = next(self._tickets), self._ahead[job.request]
            self._ahead[job.request] += len(layouts)
            self._sent[ticket] = _Sent(job, picture, on_refused, len(layouts))
        records = [
            pack_view(self._model, job.query, layout, window, (ticket, i, ahead + i), source)
            for i, (layout, window) in enumerate(zip(layouts, job.windows, strict=True))
        ]
        try:
            self._link.send(b"".join(records))
        except EngineError:
            for _ in records:
                self._count_answer(ticket)
            raise
        job.future.add_done_callback(partial(self._cancel_if_unanswered, ticket))

    def _cancel_if_unanswered(self, ticket: int, _: object) -> None:
        if ticket in self._sent:
            with suppress(EngineError):  # the executor is gone, and the job with it
                self._link.send(pack_cancel(self._model, ticket))

    # From answers to the jobs' detections.

    def receive(self, answers: bytes) -> None:
        views, detections, started, *stage_seconds = HEADER.unpack_from(answers)
        rows_start = HEADER.size + views * ANSWER_STRUCT.size
        rows = np.frombuffer(answers, np.float32, COLUMNS * detections, rows_start)
        rows, error = rows.reshape(-1, COLUMNS).copy(), answers[rows_start + rows.nbytes :]
        seconds, timed = dict(zip(STAGES, stage_seconds, strict=True)), set()
        for ticket, index, count, decoding in ANSWER_STRUCT.iter_unpack(
            answers[HEADER.size : rows_start]
        ):
            own, rows = rows[: max(count, 0)], rows[max(count, 0) :]
            if (sent := self._count_answer(ticket)) is None:
                continue
            job = sent.job
            if count >= 0:
                if ticket not in timed:
                    timed.add(ticket)
                    if decoding:
                        job.seconds.setdefault("decode", decoding)
                    job.add_batch(started, seconds)
                if job.add_detections(index, Detections.from_rows(own)):
                    job.attempt(job.on_detected)
            elif count == Outcome.FAILED:
                job.fail(EngineError(error.decode()))
            elif count == Outcome.REFUSED and index == 0 and not job.future.done():
                sent.on_refused()

    def _count_answer(self, ticket: int) -> _Sent | None:
        with self._lock:
            if sent := self._sent.get(ticket):
                sent.unanswered -= 1
                if not sent.unanswered:
                    del self._sent[ticket]
                self._ahead[sent.job.request] -= 1
                if not self._ahead[sent.job.request]:
                    del self._ahead[sent.job.request]
            return sent

    def fail_all(self, error: Exception) -> None:
        with self._lock:
            lost, self._sent = self._sent, {}
            self._ahead.clear()
        for sent in lost.values():
            sent.job.fail(error)

    def check_ready(self) -> None:
        self._link.check_ready()

    def check_health(self, patience: float) -> None:
        self._link.check_health(patience)

    def close(self) -> None:
        self._resizer.shutdown()
        self.nvdec_pool.close()
        self._link.close()
