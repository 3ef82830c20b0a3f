"""A batch's way across the GPU: one CUDA graph of resize, network and NMS."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from yoloserve.engines.backends.runner import GpuRunner
from yoloserve.engines.model import Model
from yoloserve.plugins import cuda
from yoloserve.plugins.cuda import kernels
from yoloserve.plugins.layers.layer import FLOAT32

from ...imaging.nms import MAX_CANDIDATES, class_thresholds
from ...results import Detections
from ..device import BatchResult
from ..job import View
from .slot import SLOT_BYTES, write_slot

RESIZE, NMS = Path(__file__).with_name("resize.cu"), Path(__file__).with_name("nms.cu")
THREADS = 256
MAX_KEPT = 1024  # BLOCK in nms.cu
STAGES = ("resize", "network", "nms")


class GpuLane:
    """A view's `pixels` are a `GpuPicture`, a `GpuFrame`, or planes that the CPU has resized.

    What differs from batch to batch travels in a table of *slots*, so the graph never changes.
    """

    def __init__(self, model: Model, runner: GpuRunner) -> None:
        """Its memory and graphs belong to the runner's stream, and are freed with the runner."""
        runner.gpu.activate()
        self.runner = runner
        self._model = model
        stream, most, classes = runner.stream, runner.batch_sizes[-1], len(model.labels)

        # The slots and, behind them, a row of thresholds by class for each go up in one copy.
        self._slot_bytes = most * SLOT_BYTES
        table_bytes = self._slot_bytes + most * classes * FLOAT32.itemsize
        self._table = stream.pinned((table_bytes,), np.uint8)
        self._thresholds = self._table[self._slot_bytes :].view(FLOAT32).reshape(most, classes)
        self._device_table = stream.zeros(self._table.shape, np.uint8)
        capacity = min(MAX_CANDIDATES, model.predictions * classes)
        self._candidates = stream.empty((most, capacity), np.uint64)
        self._candidate_counts = stream.zeros((most,), np.int32)
        # The kernels write these straight to the host.
        self._kept = stream.pinned((most, MAX_KEPT, 6), np.float32)  # class, score, corners
        self._kept_counts = stream.pinned((most,), np.int32)  # -1 where they did not fit
        self._clock = stream.pinned((len(STAGES) + 1,), np.int64)
        self._graphs = {
            size: stream.capture(partial(self._enqueue, size)) for size in runner.batch_sizes
        }

    def run(self, views: Sequence[View]) -> BatchResult:
        self.runner.gpu.activate_once()
        self._table.data[: self._slot_bytes] = bytes(self._slot_bytes)
        for slot, view in enumerate(views):
            self._fill(slot, view)
        self._graphs[self.runner.batch_for(len(views))].launch()
        self.runner.stream.wait()
        counts = self._kept_counts[: len(views)].tolist()
        seconds = dict(zip(STAGES, (np.diff(self._clock) / 1e9).tolist(), strict=True))
        return BatchResult([self._read(slot, count) for slot, count in enumerate(counts)], seconds)

    def _fill(self, slot: int, view: View) -> None:
        query = view.job.query
        by_class = query.classes is not None or bool(query.class_confidence)
        if by_class:
            self._thresholds[slot] = class_thresholds(query, len(self._model.labels))
        write_slot(self._table.data, slot, view, self._model, by_class)

    def _read(self, slot: int, count: int) -> Detections | np.ndarray:
        if count < 0:
            return self.runner.download_predictions(slot)
        kept = self._kept[slot, :count].copy()
        return Detections(kept[:, 0].astype(np.intp), kept[:, 1], kept[:, 2:])

    def _enqueue(self, batch: int) -> None:
        table, size = self._device_table, self._slot_bytes + self._thresholds[:batch].nbytes
        cuda.copy(table.address, self._table.ctypes.data, size, self.runner.stream.handle)
        self._note_time(0)
        self._resize(batch)
        self._note_time(1)
        self.runner.enqueue(batch)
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
        model, runner = self._model, self.runner
        kernels.load(RESIZE, runner.input.dtype).launch(
            "resize",
            [self._device_table, runner.input, model.width, model.height, model.channels],
            grid=(kernels.blocks(model.width * model.height, THREADS), batch),
            threads=THREADS,
            stream=runner.stream.handle,
        )

    def _suppress(self, batch: int) -> None:
        model, stream, slots = self._model, self.runner.stream.handle, self._device_table
        thresholds = slots.address + self._slot_bytes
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
            "collect",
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
