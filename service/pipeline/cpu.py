"""The CPU as a device: a lane for each core, and a view at a time in each."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from yoloserve.engines.backends.onnxruntime import CpuRunner, graph_of, release_memory
from yoloserve.engines.cores import available_cores
from yoloserve.engines.model import Model

from ..imaging.nms import select_detections
from ..imaging.resize import to_input
from ..imaging.tiling import Window
from .device import BatchResult, Device
from .job import View

CROWDED_SECONDS = 0.2  # a shorter gap between views is taken for part of a steady load


class CpuDevice(Device):
    def __init__(self, model: Model) -> None:
        cores = available_cores()
        self._lane = CpuLane(model, cores)
        release_memory()  # preparing a model takes several times the memory that it keeps
        self.lanes = [self._lane] * cores
        self.jpeg_decoders = []
        self.batch_sizes = [1]
        self.images_ahead = 2 * cores + 2
        self.view_bytes = 0
        self.precision = "int8" if model.int8 else "fp32"
        self.plugins = []
        self.preprocess = "opencv"

    def place(self, picture: np.ndarray, windows: Sequence[Window]) -> list[np.ndarray]:
        return [window.crop(picture) for window in windows]

    def close(self) -> None:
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

    def run(self, views: Sequence[View]) -> BatchResult:
        (view,) = views
        with self._runner() as runner:
            started = time.perf_counter()
            planes = to_input(view.pixels, self._model)
            resized = time.perf_counter()
            (predictions,) = runner.run(planes[None])
            ran = time.perf_counter()
        window = view.window
        detections = select_detections(
            predictions, self._model, window.width, window.height, view.job.query
        )
        ended = time.perf_counter()
        seconds = {"resize": resized - started, "network": ran - resized, "nms": ended - ran}
        return BatchResult([detections], seconds)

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
