"""One model's way from an image to its detections. The library, the CLI and the server share it.

    submit -> open -> admit -> decode -> the batcher (batcher.py) -> merge

The methods of `Pipeline` follow in that order. Each does its step and hands the job to the next
step's queue, so no thread waits for another's result. A plain JPEG for a GPU's own decoder is
quick to open, so `submit` opens and admits that one itself, and the batcher decodes it.
"""

import os
import threading
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.labels import shown_classes
from yoloserve.engines.model import Model

from ..imaging import tiling
from ..imaging.decode import Image, open_array, open_image
from ..imaging.drawing import draw_jpeg
from ..imaging.jpeg import PlainJpeg, read_baseline, read_progressive
from ..query import Query
from ..results import Detection, ImageResult
from .batcher import Batcher
from .gpu.batcher import GpuBatcher
from .gpu.frame import FrameFormat, GpuFrame, HostFrame, VideoDecoder
from .gpu.nvdec_pool import NvDecPool
from .intake import LARGE, SMALL, DecodeQueue, Intake, LargeImages
from .job import Job
from .scheduler import Scheduler

OPENERS = 2
# The most bytes and pixels for a GPU's decoder. `submit` searches a file for its markers, so it
# leaves long ones. In software a batch takes as long as its longest file, and holds much memory.
JPEG_LIMITS = {"hardware": (16 << 20, LARGE), "software": (1 << 20, SMALL)}


class Pipeline:
    """`LocalPipeline` is the usual way to make one."""

    def __init__(
        self,
        model: Model,
        batcher: Batcher,
        fallbacks: Fallbacks,
        max_pixels: int,
        large_images: LargeImages | None,
    ) -> None:
        """Pipelines that are given the same `large_images` decode one at a time between them."""
        self.model = model
        self.device = batcher.info
        self.fallbacks = fallbacks
        self._batcher = batcher
        self._shown_classes = shown_classes(model.labels)
        self._max_pixels = max_pixels
        self._process = os.getpid()
        self._unfinished: set[Future] = set()
        self._closed = False
        self._lock = threading.Lock()
        self._openers = Scheduler("open", OPENERS)
        self._intake = Intake(self.device.images_ahead, large_images)
        # These keep slow work in NumPy off the batcher's threads.
        self._mergers = ThreadPoolExecutor(2, "merge")

    def submit(
        self,
        image: bytes | np.ndarray | GpuFrame | HostFrame,
        query: Query,
        request: Hashable | None = None,
    ) -> Future[ImageResult]:
        """Returns at once. A bad image fails its own future, and cancelling that drops its work.

        Requests take turns. Images that belong to one are given the same `request`. Classes
        that the names file marks `dont_show` are left out, unless `query.classes` lists them.
        """
        job = self._new_job(query, request)
        try:
            if isinstance(image, GpuFrame):
                job.attempt(self._gpu.put_frame, image)
            elif isinstance(image, HostFrame):
                # If the GPU lacks the memory for it, it goes the way of any other picture.
                as_picture = partial(self._openers.put, job, partial(self._open_frame, frame=image))
                job.attempt(self._gpu.put_planes, image, as_picture)
            elif jpeg := self._for_device_decoder(image):
                job.attempt(self._admit_jpeg, jpeg)
            else:
                self._openers.put(job, partial(self._open, source=image))
        except BaseException:  # after Ctrl-C here, `close` must not wait for a job in no queue
            job.future.cancel()
            raise
        return job.future

    def _for_device_decoder(self, image: bytes | np.ndarray) -> PlainJpeg | None:
        if self.device.jpeg_decoder == "none" or not isinstance(image, bytes):
            return None
        for read, decoder in (
            (read_baseline, self.device.jpeg_decoder),
            (read_progressive, "software"),
        ):
            most_bytes, most_pixels = JPEG_LIMITS[decoder]
            jpeg = read(image) if len(image) <= most_bytes else None
            if jpeg and jpeg.width * jpeg.height <= min(most_pixels, self._max_pixels):
                return jpeg
        return None

    # Open: read the header, which says what decoding will cost.

    def _open(self, job: Job, source: bytes | np.ndarray) -> None:
        if isinstance(source, np.ndarray):
            self._admit(job, open_array(source))
        else:
            self._admit(job, open_image(source, self._max_pixels))

    def _open_frame(self, job: Job, frame: HostFrame) -> None:
        self._open(job, frame.to_bgr())

    # Admit: wait for room in the queue for images of that cost.

    def _admit(self, job: Job, image: Image) -> None:
        queue, size = self._queue_and_size(job, image.width, image.height, image.effort)
        queue.put(job, size, start=partial(queue.run, job, self._decode, image))

    def _admit_jpeg(self, job: Job, jpeg: PlainJpeg) -> None:
        queue, size = self._queue_and_size(job, jpeg.width, jpeg.height, jpeg.width * jpeg.height)
        on_refused = partial(queue.run, job, self._decode_refused, jpeg.data)
        queue.put(job, size, start=partial(self._gpu.put_jpeg, job, jpeg, on_refused))

    def _queue_and_size(
        self, job: Job, width: int, height: int, effort: int
    ) -> tuple[DecodeQueue, int]:
        views = len(tiling.windows(width, height, job.query))
        size = 3 * width * height + views * self.device.view_bytes
        return self._intake.queue_for(effort, views), size

    # Decode on the CPU, and hand the picture to the batcher.

    def _decode(self, job: Job, image: Image) -> None:
        started = time.perf_counter()
        picture = image.decode(self.model.channels)
        job.seconds["decode"] = time.perf_counter() - started
        self._batcher.put_picture(job, picture, was_jpeg=image.format == "JPEG")

    def _decode_refused(self, job: Job, data: bytes) -> None:
        self._decode(job, open_image(data, self._max_pixels))

    # Merge: the batcher calls this once it has the detections of all the job's views.

    def _on_detected(self, job: Job) -> None:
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
        self._openers.put(job, admit)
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
            "letterbox": model.input.is_letterbox,
            "family": model.family,
            "backend": device.backend,
            "precision": device.precision,
            "preprocess": device.preprocess,
            "plugins": list(device.plugins),
            "batch_sizes": list(device.batch_sizes),
        }

    def open_video(self, codec: str, format: FrameFormat, reorders: bool) -> VideoDecoder:
        """A decoder on the GPU, whose frames `submit` takes. A stream `reorders` with B-frames."""
        return self._gpu.open_video(codec, format, reorders)

    @property
    def nvdec_pool(self) -> NvDecPool:
        return self._gpu.nvdec_pool

    def check_ready(self) -> None:
        self._batcher.check_ready()

    def check_health(self, patience: float) -> None:
        self._batcher.check_health(patience)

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
        self._intake.close()
        self._batcher.close()
        self._mergers.shutdown()

    @property
    def _gpu(self) -> GpuBatcher:
        """Only it takes JPEGs and video."""
        assert isinstance(self._batcher, GpuBatcher)
        return self._batcher

    def _new_job(self, query: Query, request: Hashable | None) -> Job:
        if os.getpid() != self._process:
            raise EngineError(
                "this detector was made before a fork, and its threads stayed in the parent; "
                "make one in each process"
            )
        if self._shown_classes is not None and query.classes is None:
            query = replace(query, classes=self._shown_classes)
        job = Job(object() if request is None else request, query, self._on_detected)
        with self._lock:
            if self._closed:
                raise EngineError("the detector is closed")
            self._unfinished.add(job.future)
        job.future.add_done_callback(self._unfinished.discard)
        return job
