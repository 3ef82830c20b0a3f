"""The CPU's batcher: a lane for each core, and a view at a time in each."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from yoloserve.engines.backends.onnxruntime import CpuRunner, graph_of, release_memory
from yoloserve.engines.cores import available_cores
from yoloserve.engines.model import Model

from ..imaging import tiling
from ..imaging.nms import select_detections
from ..imaging.resize import to_input
from ..query import Query
from ..results import Detections
from .batcher import Batcher, DeviceInfo
from .job import Job
from .scheduler import Scheduler

CROWDED_SECONDS = 0.2  # a shorter gap between views is taken for part of a steady load


class CpuBatcher(Batcher):
    def __init__(self, model: Model, on_batch: Callable[[int], None]) -> None:
        cores = available_cores()
        self.info = DeviceInfo(
            "cpu", "int8" if model.int8 or model.quantised else "fp32", 2 * cores + 2, cores
        )
        self._on_batch = on_batch
        self._lane = CpuLane(model, cores)
        release_memory()  # preparing a model takes several times the memory that it keeps
        self._views = Scheduler("lane", cores)

    def put_picture(self, job: Job, picture: np.ndarray, was_jpeg: bool) -> None:
        height, width, _ = picture.shape
        job.windows = tiling.windows(width, height, job.query)
        views = (partial(self._run, picture, index) for index in range(len(job.windows)))
        self._views.put(job, *views)

    def _run(self, picture: np.ndarray, index: int, job: Job) -> None:
        started = time.perf_counter()
        self._on_batch(1)
        detections, seconds = self._lane.run(job.windows[index].crop(picture), job.query)
        job.add_batch(started, seconds)
        if job.add_detections(index, detections):
            job.on_detected(job)

    def check_health(self, patience: float) -> None:
        self._views.check_health(patience)

    def close(self) -> None:
        self._views.close()
        self._lane.close()


class CpuLane:
    """All the lanes' threads share this one.

    A view on each core gives the most views a second, and all cores on one view give the quickest
    answer. So a view that comes alone gets them all.
    """

    def __init__(self, model: Model, cores: int) -> None:
        self._model = model
        graph = graph_of(model)
        self._one_core = CpuRunner(model, 1, graph)
        self._all_cores = CpuRunner(model, cores, graph) if cores > 1 else self._one_core
        self._running: set[int] = set()
        self._crowded_until = 0.0

    def run(self, pixels: np.ndarray, query: Query) -> tuple[Detections, dict[str, float]]:
        """A view's detections, and the seconds of each stage."""
        with self._runner() as runner:
            started = time.perf_counter()
            planes = to_input(pixels, self._model)
            resized = time.perf_counter()
            (predictions,) = runner.run(planes[None])
            ran = time.perf_counter()
        height, width, _ = pixels.shape
        detections = select_detections(predictions, self._model, width, height, query)
        ended = time.perf_counter()
        seconds = {"resize": resized - started, "network": ran - resized, "nms": ended - ran}
        return detections, seconds

    def close(self) -> None:
        self._one_core.close()
        self._all_cores.close()

    @contextmanager
    def _runner(self) -> Iterator[CpuRunner]:
        self._running.add(threading.get_ident())
        is_alone = len(self._running) == 1 and time.perf_counter() > self._crowded_until
        try:
            yield self._all_cores if is_alone else self._one_core
        finally:
            if len(self._running) > 1:
                self._crowded_until = time.perf_counter() + CROWDED_SECONDS
            self._running.discard(threading.get_ident())
