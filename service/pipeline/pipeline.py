"""One model's way from an image to its detections. The library, the CLI and the server share it.

    submit -> open -> admit -> decode -> schedule -> run a batch -> collect -> merge

The methods of `Pipeline` follow in that order. Each does its step and hands the job to the next
step's queue, so no thread waits for another's result. A plain JPEG for a GPU's own decoder is
quick to open, so `submit` opens and admits that one itself. A camera's frame that is on the GPU
already goes straight to the schedule.
"""

import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from yoloserve.engines.backends.choice import Backend
from yoloserve.engines.backends.onnxruntime import lacks_vnni
from yoloserve.engines.errors import EngineError, FusedFailed
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.labels import shown_classes
from yoloserve.engines.model import Model
from yoloserve.engines.options import Options

from ..imaging import tiling
from ..imaging.decode import MAX_PIXELS, Image, open_array, open_image
from ..imaging.drawing import draw_jpeg
from ..imaging.jpeg import BaselineJpeg, read_baseline
from ..imaging.nms import select_detections
from ..query import Query
from ..results import Detection, Detections, ImageResult
from ..settings import Preprocess
from .cpu import CpuDevice
from .device import Device, DevicePicture, JpegDecoder, Lane
from .gpu.device import GpuDevice
from .gpu.frame import GpuFrame
from .int8 import at_precision
from .intake import LARGE, DecodeQueue, Intake, LargeImages
from .job import Job, View
from .scheduler import Scheduler

OPENERS = 2
DECODE_BATCH = 16
QUICK_BYTES = 16 << 20  # `submit` searches a file for its end marker, so it leaves longer ones


@dataclass(slots=True)
class _Unopened:
    job: Job
    open: Callable[[Job], None]


@dataclass(slots=True)
class _QueuedJpeg:
    job: Job
    jpeg: BaselineJpeg
    queue: DecodeQueue  # the one that let it in


class Pipeline:
    def __init__(
        self,
        model: Model,
        backend: Backend,
        options: Options,
        *,
        preprocess: Preprocess = "auto",
        max_pixels: int = MAX_PIXELS,
        large_images: LargeImages | None = None,
        gpu_share: float = 1,
        on_batch: Callable[[int], None] = lambda size: None,
    ) -> None:
        """Pipelines that are given the same `large_images` decode one at a time between them.

        `gpu_share` is a half if two processes use the GPU, and so on.
        """
        self.model = model = at_precision(model, options, backend)
        self.backend = backend.for_model(model, options)
        self.fallbacks = Fallbacks(model.name)
        check_preprocess(preprocess, self.backend)
        self.device: Device
        if self.backend.gpus:
            self.device = self._open_gpu(options, preprocess, gpu_share)
        else:
            self.device = CpuDevice(model)
            if model.int8 and lacks_vnni():
                reason = "this CPU lacks VNNI, so INT8 is little faster than FP32, or slower"
                self.fallbacks.report("no_vnni", reason)
        self.images_ahead = self.device.images_ahead
        self._shown_classes = shown_classes(model.labels)
        self._max_pixels = max_pixels
        self._on_batch = on_batch
        self._process = os.getpid()
        self._unfinished: set[Future] = set()
        self._closed = False
        self._lock = threading.Lock()

        self._openers = Scheduler[_Unopened]("open", [_attempt_opening] * OPENERS, [1])
        self._intake = Intake(self.images_ahead, large_images)
        decoders = [partial(self._decode_on_device, one) for one in self.device.jpeg_decoders]
        self._jpegs = Scheduler[_QueuedJpeg](
            "jpeg", decoders, range(1, DECODE_BATCH + 1), least_when_busy=DECODE_BATCH // 2
        )
        lanes = [partial(self._run_batch, lane) for lane in self.device.lanes]
        sizes = self.device.batch_sizes
        self._views = Scheduler[View]("lane", lanes, sizes, least_when_busy=sizes[-1])
        # These keep slow work in NumPy off the lanes, which would leave a GPU idle meanwhile.
        self._suppressors = ThreadPoolExecutor(1, "nms")
        self._mergers = ThreadPoolExecutor(2, "merge")

    def _open_gpu(self, options: Options, preprocess: Preprocess, share: float) -> GpuDevice:
        try:
            return GpuDevice(self.model, self.backend, options, preprocess, self.fallbacks, share)
        except FusedFailed as error:
            self.backend = self.backend.after_failure(error, self.fallbacks)
            return GpuDevice(self.model, self.backend, options, preprocess, self.fallbacks, share)

    def submit(
        self, image: bytes | np.ndarray | GpuFrame, query: Query, request: Hashable | None = None
    ) -> Future[ImageResult]:
        """Returns at once. A bad image fails its own future, and cancelling that drops its work.

        Requests take turns. Images that belong to one are given the same `request`. Classes
        that the names file marks `dont_show` are left out, unless `query.classes` lists them.
        """
        if self._shown_classes is not None and query.classes is None:
            query = replace(query, classes=self._shown_classes)
        job = self._new_job(query, request)
        try:
            if isinstance(image, GpuFrame):
                job.attempt(lambda job: self._views.put(_cropped_views(job, image)))
            elif jpeg := self._for_device_decoder(image):
                job.attempt(self._admit_jpeg, jpeg)
            else:
                self._openers.put([_Unopened(job, partial(self._open, source=image))])
        except BaseException:  # after Ctrl-C here, `close` must not wait for a job in no queue
            job.future.cancel()
            raise
        return job.future

    def _for_device_decoder(self, image: bytes | np.ndarray) -> BaselineJpeg | None:
        if self.device.jpeg_decoders and isinstance(image, bytes) and len(image) <= QUICK_BYTES:
            jpeg = read_baseline(image)
            if jpeg and jpeg.width * jpeg.height <= min(LARGE, self._max_pixels):
                return jpeg
        return None

    # Open: read the header, which says what decoding will cost.

    def _open(self, job: Job, source: bytes | np.ndarray) -> None:
        if isinstance(source, np.ndarray):
            self._admit(job, open_array(source))
        else:
            self._admit(job, open_image(source, self._max_pixels))

    # Admit: wait for room in the queue for images of that cost.

    def _admit(self, job: Job, image: Image) -> None:
        queue, size = self._queue_and_size(job, image.width, image.height, image.effort)
        queue.put(job, size, start=partial(queue.run, job, self._decode_on_cpu, image))

    def _admit_jpeg(self, job: Job, jpeg: BaselineJpeg) -> None:
        queue, size = self._queue_and_size(job, jpeg.width, jpeg.height, jpeg.width * jpeg.height)
        queue.put(job, size, start=partial(self._jpegs.put, [_QueuedJpeg(job, jpeg, queue)]))

    def _queue_and_size(
        self, job: Job, width: int, height: int, effort: int
    ) -> tuple[DecodeQueue, int]:
        views = len(tiling.windows(width, height, job.query))
        size = 3 * width * height + views * self.device.view_bytes
        return self._intake.queue_for(effort, views), size

    # Decode, and cut the picture into views.

    def _decode_on_cpu(self, job: Job, image: Image) -> None:
        started = time.perf_counter()
        picture = image.decode(self.model.channels)
        height, width, _ = picture.shape
        job.windows = tiling.windows(width, height, job.query)
        try:
            pixels = self.device.place(picture, job.windows)
        except Exception as error:
            self._views.note_failure(error)
            raise
        job.seconds["decode"] = time.perf_counter() - started
        if self.device.jpeg_decoders and image.format == "JPEG":
            self.fallbacks.report(
                "jpeg_on_cpu",
                "the CPU decodes a JPEG that the GPU's decoder does not take, such as a "
                "progressive one or one over 16 megapixels; /metrics counts further ones",
            )
        self._views.put(_views(job, pixels))

    def _decode_on_device(self, decoder: JpegDecoder, batch: list[_QueuedJpeg]) -> None:
        started = time.perf_counter()
        pictures = decoder.decode([item.jpeg for item in batch])
        seconds = time.perf_counter() - started
        views: list[View] = []
        for item, picture in zip(batch, pictures, strict=True):
            job = item.job
            if picture is None:
                item.queue.run(job, self._decode_refused, item.jpeg.data)
                continue
            job.seconds["decode"] = seconds
            views += _cropped_views(job, picture)
        self._views.put(views)

    def _decode_refused(self, job: Job, data: bytes) -> None:
        self._decode_on_cpu(job, open_image(data, self._max_pixels))

    # Run: the scheduler calls this on a lane's thread. The lane resizes, infers and suppresses.

    def _run_batch(self, lane: Lane, views: list[View]) -> None:
        started = time.perf_counter()
        self._on_batch(len(views))
        with self._jpegs.holding():
            result = lane.run(views)
        for job in {view.job for view in views}:
            job.add_batch(started, result.seconds)
        for view, found in zip(views, result.by_view, strict=True):
            if isinstance(found, Detections):
                self._collect(view.job, view.index, found)
            elif view.job.claim_cpu_nms(view):
                self._suppressors.submit(view.job.attempt, self._suppress, view.index, found)

    def _suppress(self, job: Job, index: int, predictions: np.ndarray) -> None:
        self.fallbacks.report(
            "nms_on_cpu",
            "the CPU does the NMS of an image with more candidates or detections than the GPU's "
            "kernels hold; /metrics counts further ones",
        )
        window = job.windows[index]
        found = select_detections(predictions, self.model, window.width, window.height, job.query)
        job.release_cpu_nms()
        self._collect(job, index, found)

    # Collect each view's detections, and merge them once the last has come.

    def _collect(self, job: Job, index: int, detections: Detections) -> None:
        if not job.add_detections(index, detections):
            if parked := job.unpark():
                self._views.put(parked)
            return
        if len(job.windows) == 1:
            self._merge(job)
        else:
            self._mergers.submit(job.attempt, self._merge)

    def _merge(self, job: Job) -> None:
        by_view = [job.detections[index] for index in range(len(job.windows))]
        merged, whole = tiling.merge(job.windows, by_view, job.query), job.windows[0]
        most = job.query.max_detections  # NMS keeps one more, if there is one
        truncated = most is not None and max(map(len, [merged, *by_view])) > most
        if truncated:
            merged = merged[:most]
        job.succeed(ImageResult(whole.width, whole.height, merged, job.seconds, truncated, by_view))

    # The rest is not on an image's way.

    def draw(self, data: bytes, detections: Sequence[Detection]) -> Future[bytes]:
        """A JPEG of an image with its boxes. Decoding it again counts against the same bounds."""

        def admit(job: Job) -> None:
            image = open_image(data, self._max_pixels)
            queue = self._intake.queue_for(image.effort)
            size = 3 * image.width * image.height
            queue.put(job, size, start=partial(queue.run, job, paint, image))

        def paint(job: Job, image: Image) -> None:
            job.succeed(draw_jpeg(image.decode(), detections))

        job = self._new_job(Query(), request=None)
        self._openers.put([_Unopened(job, admit)])
        return job.future

    def describe(self) -> dict[str, Any]:
        """The model's entry in /models."""
        model, device = self.model, self.device
        return {
            "name": model.name,
            "labels": list(model.labels),
            "width": model.width,
            "height": model.height,
            "channels": model.channels,
            "letterbox": model.letterbox,
            "backend": self.backend.name,
            "precision": device.precision,
            "preprocess": device.preprocess,
            "plugins": list(device.plugins),
            "batch_sizes": list(device.batch_sizes),
            "fallbacks": [asdict(fallback) for fallback in self.fallbacks.so_far()],
        }

    def check_health(self, patience: float) -> None:
        """Raise if the GPU has failed, or a batch has taken more than `patience` seconds."""
        self._jpegs.check_health(patience)
        self._views.check_health(patience)

    def close(self) -> None:
        """Finish the images under way, then end the threads and free the device."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._closed = True
        for future in self._unfinished.copy():
            with suppress(CancelledError):
                future.exception()
        self._openers.close()
        self._jpegs.close()
        self._intake.close()
        self._views.close()
        self._suppressors.shutdown()
        self._mergers.shutdown()
        self.device.close()

    def _new_job(self, query: Query, request: Hashable | None) -> Job:
        if os.getpid() != self._process:
            raise EngineError(
                "this detector was made before a fork, and its threads stayed in the parent; "
                "make one in each process"
            )
        job = Job(object() if request is None else request, query)
        with self._lock:
            if self._closed:
                raise EngineError("the detector is closed")
            self._unfinished.add(job.future)
        job.future.add_done_callback(self._unfinished.discard)
        return job


def check_preprocess(wanted: Preprocess, backend: Backend) -> None:
    if wanted == "gpu" and not backend.gpus:
        raise EngineError(
            "cannot decode on the GPU: the backend is the CPU. Use --preprocess auto."
        )


def _attempt_opening(batch: list[_Unopened]) -> None:
    for item in batch:
        item.job.attempt(item.open)


def _cropped_views(job: Job, picture: DevicePicture) -> list[View]:
    job.windows = tiling.windows(picture.width, picture.height, job.query)
    return _views(job, [picture.crop(window) for window in job.windows])


def _views(job: Job, pixels: Sequence[Any]) -> list[View]:
    return [View(job, index, one) for index, one in enumerate(pixels)]
