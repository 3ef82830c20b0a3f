"""A batch's way across the GPU: one CUDA graph of resize, network and NMS."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yoloserve.engines.backends.runner import GpuRunner
from yoloserve.engines.model import Model
from yoloserve.plugins import cuda
from yoloserve.plugins.cuda import kernels
from yoloserve.plugins.layers.layer import FLOAT32

from ...imaging.nms import MAX_CANDIDATES
from .records import COLUMNS, SLOT, STAGES

RESIZE, NMS = Path(__file__).with_name("resize.cu"), Path(__file__).with_name("nms.cu")
THREADS = 256
MAX_KEPT = 1024  # BLOCK in nms.cu
_BYTES = np.dtype(f"V{SLOT.itemsize}")  # NumPy copies a slot faster if it sees no fields


class LaneResult(NamedTuple):
    counts: np.ndarray  # of each view's detections, or `Outcome.OVERFLOW`
    detections: np.ndarray  # those of all views, one after another
    seconds: list[float]  # of each of the `STAGES`


class GpuLane:
    """What differs from batch to batch travels in a table of *slots*, so a graph never changes."""

    def __init__(self, model: Model, runner: GpuRunner) -> None:
        """Its memory and graphs belong to the runner's stream, and are freed with the runner."""
        runner.gpu.activate()
        self.runner = runner
        self.model = model
        stream, most, classes = runner.stream, runner.batch_sizes[-1], len(model.labels)

        # One copy takes up the slots, their lowest threshold, and each one's thresholds by class.
        slot_bytes = most * SLOT.itemsize
        self._by_class_start = slot_bytes + FLOAT32.itemsize
        table_bytes = self._by_class_start + most * classes * FLOAT32.itemsize
        self._table = stream.pinned((table_bytes,), np.uint8)
        slots = self._table[:slot_bytes].view(SLOT)
        self._slots = slots.view(_BYTES)
        self._sources, self._chromas = slots["source"], slots["chroma"]
        self._lowest = self._table[slot_bytes : self._by_class_start].view(FLOAT32)
        self._thresholds = self._table[self._by_class_start :].view(FLOAT32).reshape(most, classes)
        self._device_table = stream.zeros(self._table.shape, np.uint8)
        self._device_lowest = cuda.Tensor(self._device_table.address + slot_bytes, (1,), FLOAT32)
        labels_each = 1 if model.suppression.one_label else classes
        capacity = min(MAX_CANDIDATES, model.predictions * labels_each)
        self._candidates = stream.empty((most, capacity), np.uint64)
        self._candidate_counts = stream.zeros((most,), np.int32)
        # The kernels write these straight to the host.
        self._kept = stream.pinned((most, MAX_KEPT, COLUMNS), np.float32)
        self._kept_counts = stream.pinned((most,), np.int32)  # -1 where they did not fit
        self._clock = stream.pinned((len(STAGES) + 1,), np.int64)
        self._graphs = {
            size: stream.capture(partial(self._enqueue, size)) for size in runner.batch_sizes
        }

    def launch(self, records: np.ndarray, addresses: np.ndarray) -> None:
        """Start on the views of `records`, whose pictures are at `addresses`."""
        self.runner.gpu.activate_once()
        count, slots = len(records), records["slot"]
        self._slots[:count], self._thresholds[:count] = slots.view(_BYTES), records["thresholds"]
        self._lowest[0] = slots["confidence"].min()
        self._sources[:count] += addresses
        self._sources[count:] = 0
        self._chromas[:count] += addresses * (slots["chroma"] > 0)
        self._graphs[self.runner.batch_for(count)].launch()

    def wait(self) -> None:
        self.runner.gpu.activate_once()
        self.runner.stream.wait()

    def results(self, count: int) -> LaneResult:
        counts = self._kept_counts[:count].copy()
        kept = zip(self._kept, np.maximum(counts, 0).tolist(), strict=False)
        detections = np.concatenate([rows[:used] for rows, used in kept])
        seconds = [(end - start) / 1e9 for start, end in pairwise(self._clock.tolist())]
        return LaneResult(counts, detections, seconds)

    def _enqueue(self, batch: int) -> None:
        table, size = self._device_table, self._by_class_start + self._thresholds[:batch].nbytes
        cuda.copy(table.address, self._table.ctypes.data, size, self.runner.stream.handle)
        self._note_time(0)
        self._resize(batch)
        self._note_time(1)
        self.runner.enqueue(batch, self._device_lowest)
        self._note_time(2)
        self._suppress(batch)
        self._note_time(3)

    def _note_time(self, index: int) -> None:
        kernels.load(RESIZE, self.runner.input.dtype).launch(
            "stamp",
            [self._clock[index:].ctypes.data],
            grid=(1,),
            threads=1,
            stream=self.runner.stream.handle,
        )

    def _resize(self, batch: int) -> None:
        model, runner = self.model, self.runner
        shape = (model.width, model.height, model.channels)
        kernels.load(RESIZE, runner.input.dtype).launch(
            f"resize_{model.input.sampling}",
            [self._device_table, runner.input, *shape, model.input.padding / 255],
            grid=(kernels.blocks(model.width * model.height, THREADS), batch),
            threads=THREADS,
            stream=runner.stream.handle,
        )

    def _suppress(self, batch: int) -> None:
        model, stream, slots = self.model, self.runner.stream.handle, self._device_table
        thresholds = slots.address + self._by_class_start
        candidates: list[kernels.Argument] = [
            tuple(head.address for head in self.runner.predictions),
            tuple(head.shape[1] for head in self.runner.predictions),
            len(model.labels),
            self._candidates,
            self._candidate_counts,
            self._candidates.shape[1],
        ]
        module = kernels.load(NMS, FLOAT32)
        module.launch(
            "collect_best" if model.suppression.one_label else "collect",
            [slots, thresholds, *candidates],
            grid=(kernels.blocks(model.predictions, THREADS), batch),
            threads=THREADS,
            stream=stream,
        )
        beta = -1.0 if model.suppression.beta is None else float(model.suppression.beta)
        kept, kept_counts = self._kept.ctypes.data, self._kept_counts.ctypes.data
        module.launch(
            "suppress",
            [slots, *candidates, model.width, model.height, beta, kept, kept_counts],
            grid=(batch,),
            threads=MAX_KEPT,
            stream=stream,
        )
