"""One model's way from an image to its detections. The library, the CLI and the server share it."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any, Literal

import cv2
import numpy as np

from yoloserve.engines.backends.choice import Backend
from yoloserve.engines.backends.onnxruntime import available_cores
from yoloserve.engines.backends.tensorrt.runner import Engine
from yoloserve.engines.build.cache import Options, obtain, recipe_for
from yoloserve.engines.errors import EngineError
from yoloserve.engines.model import Model

from ..errors import RequestError
from ..imaging import tiling
from ..imaging.decode import MAX_PIXELS, Encoded, from_opencv, open_image
from ..imaging.resize import to_input
from ..query import Query
from ..results import Found
from .cpu_lane import CpuLane
from .gpu.decoder import GpuDecoder, missing_decoder, open_jpeg
from .gpu.lane import GpuLane
from .scheduler import Batcher, Job, Lane

log = logging.getLogger(__name__)

Preprocess = Literal["auto", "opencv", "gpu"]

LARGE = 16_000_000  # pixels; larger pictures take turns, and are decoded on the CPU
GPU_LANES = 2  # while one decodes, the other keeps the GPU busy
TILES_AT_ONCE = 16


@cache
def _pool(kind: Literal["small", "large", "nms"]) -> ThreadPoolExecutor:
    """The process's threads for work on the CPU. Their number is its budget of pixels in flight.

    Those that hold a picture wait for its NMS, which therefore has a thread of its own.
    """
    cv2.setNumThreads(min(cv2.getNumThreads(), available_cores()))
    return ThreadPoolExecutor(min(32, 2 * available_cores() + 2) if kind == "small" else 1, kind)


def _pool_for(image: Encoded) -> ThreadPoolExecutor:
    return _pool("large" if image.pixels > LARGE else "small")


def _settle(
    pool: ThreadPoolExecutor, future: Future[Found], work: Callable[[], Found | None]
) -> None:
    """Give `future` the outcome of `work`, unless that hands it on and returns nothing.

    The future is never marked as running here, so that a client who hangs up can cancel it.
    """

    def run() -> None:
        with suppress(InvalidStateError):
            try:
                if not future.cancelled() and (found := work()):
                    future.set_result(found)
            except RequestError as error:  # without its traceback, which holds the image
                future.set_exception(type(error)(str(error)))
            except Exception as error:
                future.set_exception(error)

    pool.submit(run)


def whole_picture_work(image: Encoded, work: Callable[[], bytes]) -> Future[bytes]:
    """Run other work that decodes `image`, within the same budget."""
    return _pool_for(image).submit(work)


def choose_preprocess(wanted: Preprocess, backend: Backend) -> Preprocess:
    if wanted == "opencv":
        return wanted
    obstacle = missing_decoder() if backend.gpus else "the backend is the CPU"
    if obstacle and wanted == "gpu":
        raise EngineError(f"cannot decode on the GPU: {obstacle}. Use --preprocess auto.")
    if obstacle and backend.gpus:
        log.warning("decoding on the CPU, which is slower: %s", obstacle)
    return "opencv" if obstacle else "gpu"


class Pipeline:
    def __init__(
        self,
        model: Model,
        backend: Backend,
        options: Options,
        preprocess: Preprocess = "auto",
        max_pixels: int = MAX_PIXELS,
        on_batch: Callable[[int], None] = lambda size: None,
    ) -> None:
        self.model, self.backend, self.max_pixels = model, backend, max_pixels
        self.preprocess = choose_preprocess(preprocess, backend)
        self.precision, self.plugins, self.batches = "fp32", list[str](), [1]
        lanes: list[Lane]
        if backend.gpus:
            gpu = backend.gpus[0]
            manifest, members = obtain(model, recipe_for(model, options, gpu))
            engine = Engine(gpu, members, bool(manifest.plugins))
            self.precision, self.plugins = manifest.precision, list(manifest.plugins)
            self.batches = list(engine.plans)
            decoders = (
                GpuDecoder(gpu) if self.preprocess == "gpu" else None for _ in range(GPU_LANES)
            )
            lanes = [
                GpuLane(model, engine, d, partial(_settle, _pool("nms")), self._retry)
                for d in decoders
            ]
        else:
            lanes = [CpuLane(model, available_cores())] * available_cores()
        self.batcher = Batcher(lanes, self.batches, on_batch)

    def describe(self) -> dict[str, Any]:
        model = self.model
        return {
            "name": model.name,
            "labels": list(model.labels),
            "width": model.width,
            "height": model.height,
            "channels": model.channels,
            "letterbox": model.letterbox,
            "backend": self.backend.name,
            "precision": self.precision,
            "preprocess": self.preprocess,
            "plugins": self.plugins,
            "batch_sizes": self.batches,
        }

    def submit(self, image: bytes | np.ndarray, query: Query) -> Future[Found]:
        """Returns at once. A bad image fails its own future and no other."""
        on_gpu = self.preprocess == "gpu" and isinstance(image, bytes) and query.tile is None
        if on_gpu and (jpeg := open_jpeg(image, min(LARGE, self.max_pixels))):
            job = Job(jpeg, jpeg.width, jpeg.height, query)
            self.batcher.put(job)
            return job.future
        future: Future[Found] = Future()
        _settle(_pool("small"), future, partial(self._open, image, query, future))
        return future

    def close(self) -> None:
        self.batcher.close()

    def _retry(self, job: Job) -> None:
        """The GPU's decoder refused this JPEG."""
        work = partial(self._open, job.source.data, job.query, job.future)
        _settle(_pool("small"), job.future, work)

    def _open(self, image: bytes | np.ndarray, query: Query, future: Future[Found]) -> Found | None:
        if isinstance(image, np.ndarray):
            return self._detect(image, query)
        encoded = open_image(image, self.max_pixels)
        if _pool_for(encoded) is _pool("small"):
            return self._detect(encoded, query)
        _settle(_pool_for(encoded), future, lambda: self._detect(encoded, query))
        return None

    def _detect(self, image: Encoded | np.ndarray, query: Query) -> Found:
        started, channels = time.perf_counter(), self.model.channels
        picture = (
            image.decode(channels) if isinstance(image, Encoded) else from_opencv(image, channels)
        )
        seconds = Counter({"decode": time.perf_counter() - started})
        height, width, _ = picture.shape
        views, rows = tiling.windows(width, height, query), []
        for first in range(0, len(views), TILES_AT_ONCE):
            jobs = [self._job(picture, view, query) for view in views[first:][:TILES_AT_ONCE]]
            self.batcher.put(*jobs)
            rows += [job.future.result().rows for job in jobs]
            seconds.update(jobs[-1].seconds)
        return Found(width, height, tiling.merge(views, rows, query), seconds)

    def _job(self, picture: np.ndarray, view: tiling.Window, query: Query) -> Job:
        started, (left, top, right, bottom) = time.perf_counter(), view
        planes = to_input(picture[top:bottom, left:right], self.model)
        seconds = {"resize": time.perf_counter() - started}
        return Job(planes, right - left, bottom - top, query, seconds)
