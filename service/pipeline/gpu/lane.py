"""A batch's way across the GPU: decoding, then one CUDA graph from resizing to NMS."""

import struct
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from yoloserve.engines.backends.tensorrt.runner import Engine, GpuRunner
from yoloserve.engines.model import Model
from yoloserve.plugins import cuda
from yoloserve.plugins.cuda import kernels
from yoloserve.plugins.layers.layer import FLOAT32

from ...imaging.nms import MAX_CANDIDATES, detections
from ...imaging.resize import inner_size
from ...results import Found
from ..scheduler import Job
from .decoder import GpuDecoder, Jpeg

RESIZE, NMS = Path(__file__).with_name("resize.cu"), Path(__file__).with_name("nms.cu")
SLOT = struct.Struct("Q7i2f4x")  # as in slot.cuh
THREADS, MAX_KEPT = 256, 1024
STAGES = ("resize", "network", "nms")


class GpuLane:
    def __init__(
        self,
        model: Model,
        engine: Engine,
        decoder: GpuDecoder | None,
        on_cpu: Callable[[Future[Found], Callable[[], Found]], None],
        retry: Callable[[Job], None],
    ) -> None:
        """`on_cpu` finishes a job's work elsewhere; `retry` takes a JPEG that was refused."""
        self._model, self._decoder, self._on_cpu, self._retry = model, decoder, on_cpu, retry
        self.runner = GpuRunner(engine, model.heads)
        self._stream, most = self.runner.stream, self.runner.batches[-1]
        # The slots and, behind them, each slot's class mask go to the GPU in one copy.
        self._masks_at = most * SLOT.size
        self._table = cuda.pinned((self._masks_at + most * len(model.labels),), np.uint8)
        self._masks = self._table[self._masks_at :].reshape(most, -1)
        self._slots = cuda.to_device(self._table)
        self._keys = cuda.empty(
            (most, min(MAX_CANDIDATES, model.rows * len(model.labels))), np.uint64
        )
        self._counts = cuda.to_device(np.zeros(most, np.int32))
        # The kernels write these straight to the host.
        self._results = cuda.pinned((most, MAX_KEPT, 6), np.float32)
        self._sizes = cuda.pinned((most,), np.int32)
        self._stamps = cuda.pinned((len(STAGES) + 1,), np.int64)
        self._graphs = {
            size: self._stream.capture(partial(self._enqueue, size)) for size in self.runner.batches
        }

        if decoder:
            decoder.warm_up(self.runner.batches, self._stream)

    def _enqueue(self, batch: int) -> None:
        model, runner, stream = self._model, self.runner, self._stream.handle
        dtype, classes, slots = runner.input.dtype, len(model.labels), self._slots
        rows = (
            tuple(tensor.address for tensor in runner.rows),
            tuple(tensor[0].size // (5 + classes) for tensor in runner.rows),
        )
        candidates = (*rows, classes, self._keys, self._counts, self._keys.shape[1])
        size = (model.width, model.height)

        def stamp(index: int) -> None:
            kernels.launch(
                RESIZE, "stamp", dtype, (1,), 1, stream, self._stamps[index:].ctypes.data
            )

        self._stream.copy(slots.address, self._table.ctypes.data, slots.nbytes)
        stamp(0)
        grid = (kernels.blocks(model.width * model.height, THREADS), batch)
        arguments = (slots, runner.input, *size, model.channels)
        kernels.launch(RESIZE, "resize", dtype, grid, THREADS, stream, *arguments)
        stamp(1)
        runner.enqueue(batch)
        stamp(2)
        grid, masks = (kernels.blocks(model.rows, THREADS), batch), slots.address + self._masks_at
        kernels.launch(NMS, "collect", FLOAT32, grid, THREADS, stream, slots, masks, *candidates)
        beta = -1.0 if model.nms_beta is None else float(model.nms_beta)
        outputs = (self._results.ctypes.data, self._sizes.ctypes.data)
        kernels.launch(
            *(NMS, "suppress", FLOAT32, (batch,), MAX_KEPT, stream),
            *(slots, *candidates, *size, beta, *outputs),
        )
        stamp(3)

    def process(self, jobs: Sequence[Job]) -> None:
        started = time.perf_counter()
        self.runner.engine.gpu.activate()
        jpegs = [job.source for job in jobs if isinstance(job.source, Jpeg)]
        # This list keeps the pictures' memory until the graph has read it.
        pictures = self._decoder.decode(jpegs, self._stream) if jpegs and self._decoder else []
        decoded, refused = iter(pictures), []
        self._table[: self._masks_at] = 0
        running: list[Job] = []
        for job in jobs:
            picture = next(decoded) if isinstance(job.source, Jpeg) else job.source
            if picture is None:
                refused.append(job)
            else:
                self._fill(len(running), job, picture)
                running.append(job)
        if running:
            self._graphs[next(size for size in self._graphs if size >= len(running))].launch()
            self._stream.wait()
            self._finish(running, time.perf_counter() - started)
        for job in refused:
            self._retry(job)

    def _fill(self, slot: int, job: Job, picture: Any) -> None:
        if isinstance(picture, np.ndarray):
            host, device = self._staging
            host[slot] = picture
            address, pitch = device[slot].address, 0
            self._stream.copy(address, host[slot].ctypes.data, picture.nbytes)
        else:
            view = picture.__cuda_array_interface__
            job.height, job.width, _ = view["shape"]  # upright now
            address, pitch = view["data"][0], (view.get("strides") or [3 * job.width])[0]
        query = job.query
        if query.classes is not None:
            self._masks[slot] = 0
            self._masks[slot, query.classes] = 1
        SLOT.pack_into(
            *(self._table.data, slot * SLOT.size, address, pitch, job.width, job.height),
            *inner_size(self._model, job.width, job.height),
            min(query.max_detections or MAX_CANDIDATES, MAX_CANDIDATES),
            *(query.classes is not None, query.confidence, query.iou),
        )

    @cached_property
    def _staging(self) -> tuple[np.ndarray, cuda.Tensor]:
        shape = (self.runner.batches[-1], *self._model.input_shape)
        return cuda.pinned(shape, np.float32), cuda.empty(shape, np.float32)

    def _finish(self, jobs: Sequence[Job], elapsed: float) -> None:
        stages = dict(zip(STAGES, (np.diff(self._stamps) / 1e9).tolist(), strict=True))
        decode = max(0.0, elapsed - sum(stages.values()))
        for slot, (job, size) in enumerate(zip(jobs, self._sizes.tolist(), strict=False)):
            if isinstance(job.source, Jpeg):
                job.seconds["decode"] = decode
            job.seconds = stages | job.seconds
            if size >= 0:
                rows = self._results[slot, :size].copy()
                job.future.set_result(Found(job.width, job.height, rows, job.seconds))
            else:
                self._on_cpu(
                    job.future, partial(self._overflow, job, self.runner.download_rows(slot))
                )

    def _overflow(self, job: Job, rows: np.ndarray) -> Found:
        """More candidates or detections than the kernels have room for."""
        rows = rows.reshape(self._model.rows, -1)
        kept = detections(rows, self._model, job.width, job.height, job.query)
        return Found(job.width, job.height, kept, job.seconds)
