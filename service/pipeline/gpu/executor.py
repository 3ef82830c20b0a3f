"""Runs one model on a GPU for all its clients, a batch at a time.

    put -> decode or upload -> run -> answer

Its methods follow in that order. Each step has threads of its own, which take from `ViewQueue`.
"""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.model import Model
from yoloserve.plugins.errors import CudaError, OutOfGpuMemory

from ...imaging.nms import select_detections
from ..scheduler import check_durations
from .decoder import GpuDecoder
from .device import GpuDevice
from .frame import frame_memory
from .lane import GpuLane
from .memory import Block
from .queue import JPEG, PIXELS, READY, Batch, Client, ViewQueue
from .records import ANSWER, COLUMNS, HEADER, Kind, Outcome, query_of, record_type

log = logging.getLogger(__name__)

UPLOADERS = 2  # so that one large picture holds up no other
NO_DETECTIONS = np.zeros((0, COLUMNS), np.float32)
NO_TIMES = (0.0, 0.0, 0.0, 0.0)


class GpuExecutor:
    def __init__(
        self, model: Model, device: GpuDevice, fallbacks: Fallbacks, on_batch: Callable[[int], None]
    ) -> None:
        self.device = device
        self._model = model
        self._fallbacks = fallbacks
        self._on_batch = on_batch
        self._record = record_type(model)
        self._queue = ViewQueue(self._record, device.info.batch_sizes)
        self._clients: dict[int, Client] = {}  # by number
        self._busy_since: dict[int, float] = {}  # by thread
        self._fault: Exception | None = None
        # This keeps slow work in NumPy off the lanes, which would leave the GPU idle meanwhile.
        self._suppressor = ThreadPoolExecutor(1, "nms")
        steps = [
            *((JPEG, "jpeg", partial(self._decode, one)) for one in device.jpeg_decoders),
            *((PIXELS, "upload", self._upload) for _ in range(UPLOADERS)),
            *((READY, "lane", partial(self._run, lane)) for lane in device.lanes),
        ]
        self._threads = [
            threading.Thread(target=self._work, args=[queue, step], name=name, daemon=True)
            for queue, name, step in steps
        ]
        for thread in self._threads:
            thread.start()

    def put(self, client: Client, data: bytes) -> None:
        """Records of whole jobs, and of cancellations."""
        self._clients[client.number] = client
        records = np.frombuffer(data, self._record)
        kinds = records["kind"]
        if (kinds < Kind.FRAME).all():
            self._queue.put(client, records)
            return
        if len(pictures := records[kinds < Kind.FRAME]):
            self._queue.put(client, pictures)
        self._put_frames(client, records[kinds == Kind.FRAME])
        if len(tickets := records["ticket"][kinds == Kind.CANCEL]):
            self._answer_all(self._queue.cancel(tickets), Outcome.CANCELLED)

    def _put_frames(self, client: Client, records: np.ndarray) -> None:
        blocks = list(map(frame_memory.get, records["place"].tolist()))
        is_here = np.array(blocks, bool)
        if is_here.any():
            self._queue.put(client, records[is_here], list(filter(None, blocks)))
        if not is_here.all():  # they are from an earlier worker
            zeros = np.zeros(np.count_nonzero(~is_here), np.int64)
            lost = Batch(zeros, records[~is_here], zeros + client.number, zeros, zeros)
            self._answer_all(lost, Outcome.REFUSED)

    def drop(self, client: Client) -> None:
        """It has hung up."""
        self._queue.cancel_client(client.number)
        self._clients.pop(client.number, None)

    # Get the pictures to the GPU.

    def _decode(self, decoder: GpuDecoder, jpegs: Batch) -> None:
        started, records = time.perf_counter(), jpegs.records
        blocks = decoder.decode(*(records[name] for name in ("place", "length", "width", "height")))
        self._place(jpegs, blocks, time.perf_counter() - started)

    def _upload(self, pictures: Batch) -> None:
        (record,), block = pictures.records, None
        with suppress(OutOfGpuMemory):
            block = self.device.upload(int(record["place"]), int(record["length"]))
        self._place(pictures, [block], 0)

    def _place(self, firsts: Batch, blocks: Sequence[Block | None], seconds: float) -> None:
        placed = list(filter(None, blocks))
        if len(placed) < len(blocks):
            is_placed = np.array(blocks, bool)
            self._answer_all(self._queue.remove_jobs(firsts[~is_placed]), Outcome.REFUSED)
            firsts = firsts[is_placed]
        self._answer_all(self._queue.place(firsts, placed, seconds), Outcome.CANCELLED)

    # Run: the lane resizes, infers and suppresses.

    def _run(self, lane: GpuLane, views: Batch) -> None:
        started = time.perf_counter()
        self._on_batch(len(views))
        counts, detections, seconds = lane.run(views.records, views.addresses)
        times = (started, *seconds)
        if (overflows := counts == Outcome.OVERFLOW).any():
            for slot in np.flatnonzero(overflows).tolist():
                self._overflow(
                    views[slot : slot + 1], lane.runner.download_predictions(slot), times
                )
            views, counts = views[~overflows], counts[~overflows]
        self._queue.remove(views)
        self._answer(views, counts, detections, times)

    def _overflow(self, view: Batch, predictions: np.ndarray, times: Sequence[float]) -> None:
        if self._queue.claim_cpu_nms(view):
            self._suppressor.submit(
                self._attempt, partial(self._suppress, predictions, times), view
            )

    def _suppress(self, predictions: np.ndarray, times: Sequence[float], view: Batch) -> None:
        self._fallbacks.report(
            "nms_on_cpu",
            "the CPU does the NMS of an image with more candidates or detections than the GPU's "
            "kernels hold; /metrics counts further ones",
        )
        (record,) = view.records
        width, height = int(record["slot"]["width"]), int(record["slot"]["height"])
        try:
            found = select_detections(predictions, self._model, width, height, query_of(record))
        finally:
            self._queue.release_cpu_nms()
        rows = np.column_stack([found.class_ids, found.scores, found.boxes]).astype(np.float32)
        self._queue.remove(view)
        self._answer(view, np.array([len(found)]), rows, times)

    # Answer.

    def _answer_all(self, views: Batch, outcome: Outcome, error: str = "") -> None:
        if len(views):
            self._answer(views, np.full(len(views), outcome), NO_DETECTIONS, NO_TIMES, error)

    def _answer(
        self,
        views: Batch,
        counts: np.ndarray,
        detections: np.ndarray,
        times: Sequence[float],
        error: str = "",
    ) -> None:
        """One message for each client. `detections` are those of all the views, in their order."""
        answers = np.empty(len(views), ANSWER)
        answers["ticket"], answers["index"] = views.records["ticket"], views.records["index"]
        answers["count"], answers["decode_seconds"] = counts, views.decode_seconds
        edges = np.flatnonzero(np.diff(views.clients, prepend=-1, append=-1))
        row_edges = np.concatenate([[0], np.maximum(counts, 0).cumsum()])[edges].tolist()
        spans = zip(itertools.pairwise(edges.tolist()), itertools.pairwise(row_edges), strict=True)
        for (start, end), (first, last) in spans:
            if client := self._clients.get(int(views.clients[start])):
                header = HEADER.pack(end - start, last - first, *times)
                body = answers[start:end].tobytes() + detections[first:last].tobytes()
                client.send(header + body + error.encode())

    # The rest is not on an image's way.

    def _work(self, queue: int, step: Callable[[Batch], None]) -> None:
        while True:
            with self._queue.taking(queue) as batch:
                if batch is None:
                    return
                self._attempt(step, batch)

    def _attempt(self, step: Callable[[Batch], None], batch: Batch) -> None:
        self._busy_since[threading.get_ident()] = time.perf_counter()
        try:
            step(batch)
        except Exception as error:
            log.exception("a batch of %d failed", len(batch))
            if isinstance(error, CudaError | EngineError) and not isinstance(error, OutOfGpuMemory):
                self._fault = error
            cause = f"{type(error).__name__}: {error}"
            self._answer_all(self._queue.remove_jobs(batch), Outcome.FAILED, cause)
        del self._busy_since[threading.get_ident()]

    def check_health(self, patience: float) -> None:
        """Raise if the GPU has failed, or a batch has taken more than `patience` seconds."""
        if self._fault:
            raise EngineError(f"inference has failed: {self._fault}")
        check_durations(self._busy_since, patience)

    def close(self) -> None:
        """Views that have not run by now get no answer."""
        self._queue.close()
        for thread in self._threads:
            thread.join()
        self._suppressor.shutdown()
        del self._queue  # and with it the pictures, before their memory goes
        self.device.close()
