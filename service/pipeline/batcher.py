"""The device's half of the pipeline, where the images of all requests meet in batches.

    decode a JPEG -> schedule -> run a batch -> collect

The methods of `DeviceBatcher` follow in that order.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.model import Model

from ..imaging import tiling
from ..imaging.jpeg import BaselineJpeg
from ..imaging.nms import select_detections
from ..results import Detections
from .device import Device, DevicePicture, JpegDecoder, Lane
from .job import Job, View
from .scheduler import Scheduler

DECODE_BATCH = 16


@dataclass(frozen=True)
class Appetite:
    """What a pipeline has to know of its device in order to feed it."""

    images_ahead: int  # how many decoded pictures keep the lanes busy
    view_bytes: int  # what the device takes for each view, beyond the picture itself
    takes_jpegs: bool


class Batcher(Protocol):
    """A `DeviceBatcher`, or the stand-in for one that is in a GPU's worker process.

    Once a job has the detections of all its views, it calls the job's `on_detected`.
    """

    appetite: Appetite

    def put_jpeg(self, job: Job, jpeg: BaselineJpeg, on_refused: Callable[[], None]) -> None:
        """Returns at once. It calls `on_refused` if the device cannot decode the file."""

    def put_picture(self, job: Job, picture: np.ndarray, was_jpeg: bool) -> None:
        """A picture that the CPU has decoded. It may wait for a copy to the device."""

    def describe(self) -> dict[str, Any]:
        """Its part of the model's entry in /models."""

    def check_health(self, patience: float) -> None:
        """Raise if the GPU has failed, or a batch has taken more than `patience` seconds."""

    def close(self) -> None: ...


@dataclass(slots=True)
class _QueuedJpeg:
    job: Job
    jpeg: BaselineJpeg
    on_refused: Callable[[], None]


class DeviceBatcher:
    def __init__(
        self,
        model: Model,
        backend: str,
        device: Device,
        fallbacks: Fallbacks,
        on_batch: Callable[[int], None],
    ) -> None:
        self.appetite = Appetite(device.images_ahead, device.view_bytes, bool(device.jpeg_decoders))
        self._model = model
        self._backend = backend
        self._device = device
        self._fallbacks = fallbacks
        self._on_batch = on_batch
        decoders = [partial(self._decode, one) for one in device.jpeg_decoders]
        self._jpegs = Scheduler[_QueuedJpeg](
            "jpeg", decoders, range(1, DECODE_BATCH + 1), least_when_busy=DECODE_BATCH // 2
        )
        lanes = [partial(self._run_batch, lane) for lane in device.lanes]
        sizes = device.batch_sizes
        self._views = Scheduler[View]("lane", lanes, sizes, least_when_busy=sizes[-1])
        # This keeps slow work in NumPy off the lanes, which would leave a GPU idle meanwhile.
        self._suppressors = ThreadPoolExecutor(1, "nms")

    # Get the picture to the device, and cut it into views.

    def put_jpeg(self, job: Job, jpeg: BaselineJpeg, on_refused: Callable[[], None]) -> None:
        self._jpegs.put([_QueuedJpeg(job, jpeg, on_refused)])

    def _decode(self, decoder: JpegDecoder, batch: list[_QueuedJpeg]) -> None:
        started = time.perf_counter()
        pictures = decoder.decode([item.jpeg for item in batch])
        seconds = time.perf_counter() - started
        views: list[View] = []
        for item, picture in zip(batch, pictures, strict=True):
            if picture is None:
                item.on_refused()
            else:
                item.job.seconds["decode"] = seconds
                views += _cropped_views(item.job, picture)
        self._views.put(views)

    def put_picture(self, job: Job, picture: np.ndarray, was_jpeg: bool) -> None:
        height, width, _ = picture.shape
        job.windows = tiling.windows(width, height, job.query)
        try:
            pixels = self._device.place(picture, job.windows)
        except Exception as error:
            self._views.note_failure(error)
            raise
        if was_jpeg and self.appetite.takes_jpegs:
            self._fallbacks.report(
                "jpeg_on_cpu",
                "the CPU decodes a JPEG that the GPU's decoder does not take, such as a "
                "progressive one or one over 16 megapixels; /metrics counts further ones",
            )
        self._views.put(_views(job, pixels))

    def put_frame(self, job: Job, frame: DevicePicture) -> None:
        """A camera's frame that is on the device already."""
        self._views.put(_cropped_views(job, frame))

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
        self._fallbacks.report(
            "nms_on_cpu",
            "the CPU does the NMS of an image with more candidates or detections than the GPU's "
            "kernels hold; /metrics counts further ones",
        )
        window = job.windows[index]
        found = select_detections(predictions, self._model, window.width, window.height, job.query)
        job.release_cpu_nms()
        self._collect(job, index, found)

    # Collect each view's detections, and hand the job back once the last has come.

    def _collect(self, job: Job, index: int, detections: Detections) -> None:
        if job.add_detections(index, detections):
            job.on_detected(job)
        elif parked := job.unpark():
            self._views.put(parked)

    # The rest is not on an image's way.

    def describe(self) -> dict[str, Any]:
        return {
            "backend": self._backend,
            "precision": self._device.precision,
            "preprocess": self._device.preprocess,
            "plugins": list(self._device.plugins),
            "batch_sizes": list(self._device.batch_sizes),
            "fallbacks": [asdict(fallback) for fallback in self._fallbacks.so_far()],
        }

    def check_health(self, patience: float) -> None:
        self._jpegs.check_health(patience)
        self._views.check_health(patience)

    def close(self) -> None:
        """End the threads and free the device. Every job must have ended."""
        self._jpegs.close()
        self._views.close()
        self._suppressors.shutdown()
        self._device.close()


def _cropped_views(job: Job, picture: DevicePicture) -> list[View]:
    job.windows = tiling.windows(picture.width, picture.height, job.query)
    return _views(job, [picture.crop(window) for window in job.windows])


def _views(job: Job, pixels: Sequence[Any]) -> list[View]:
    return [View(job, index, one) for index, one in enumerate(pixels)]
