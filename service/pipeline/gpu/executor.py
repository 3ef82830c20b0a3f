"""Runs one model on a GPU for all its clients, a batch at a time. `_step` is its heart.

All its Python is on one thread, with an event loop. Threads that shared the work would spend more
time on passing the interpreter's lock than on the work. Others only wait in calls to the GPU.
"""

import asyncio
import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.model import Model
from yoloserve.plugins.errors import CudaError, OutOfGpuMemory

from ...imaging.nms import select_detections
from ..scheduler import check_durations
from .device import GpuDevice
from .frame import frame_memory
from .jpeg_decoder import JpegDecoder
from .lane import GpuLane
from .memory import Block
from .queue import JPEG, PARKED, PIXELS, PROGRESSIVE, READY, Batch, ViewQueue
from .records import COLUMNS, Kind, Outcome, pack_answers, query_of, record_type

log = logging.getLogger(__name__)

T = TypeVar("T")

FEW_RECORDS = 16  # are worth no step of their own while the GPU is busy
MOST_FOR_A_CORE = 4  # JPEGs in a hybrid decoder's batch
UPLOADERS = 2  # so that one large picture holds up no other
MOST_OVERFLOWS = 4  # whose predictions wait for the CPU's NMS; each takes megabytes


@dataclass(eq=False)
class Client:
    send: Callable[[bytes], None]  # takes a group of answers, on the executor's thread
    memory: object = None  # held, as a picture in it may still be read after a hang-up
    memory_start: int = 0  # the address from which its records' places count
    number: int = field(default_factory=itertools.count().__next__)


class GpuExecutor:
    def __init__(
        self, model: Model, device: GpuDevice, fallbacks: Fallbacks, on_batch: Callable[[int], None]
    ) -> None:
        self.device = device
        self.loop = asyncio.new_event_loop()
        self._model, self._fallbacks, self._on_batch = model, fallbacks, on_batch
        self._record = record_type(model)
        self._queue = ViewQueue(self._record)
        self._inbox: deque[tuple[Client, bytes]] = deque()
        self._inbox_bytes = 0
        self._will_step = False
        self._clients: dict[int, Client] = {}  # by number
        # What is idle.
        self._lanes, self._decoders = list(device.lanes), list(device.decoders.batched)
        self._hybrids = list(device.decoders.hybrid)
        self._uploaders, self._suppressors = [None] * UPLOADERS, [None] * MOST_OVERFLOWS
        self._busy_since: dict[Any, float] = {}  # by task
        self._fault: Exception | None = None
        self._waiters = ThreadPoolExecutor(16 + len(self._hybrids), "gpu")
        self._thread = threading.Thread(target=self.loop.run_forever, name="executor", daemon=True)
        self._thread.start()

    def put(self, client: Client, records: bytes) -> None:
        """Of whole jobs, and of cancellations. Any thread may call it."""
        self._inbox.append((client, records))
        self._inbox_bytes += len(records)
        # The end of a lane's batch brings a step too, and by then the next batch has grown.
        can_wait = self._is_busy and self._inbox_bytes < FEW_RECORDS * self._record.itemsize
        if not (can_wait or self._will_step):
            self._will_step = True
            is_on_loop = threading.current_thread() is self._thread  # which then needs no waking
            (self.loop.call_soon if is_on_loop else self.loop.call_soon_threadsafe)(self._step)

    def drop(self, client: Client) -> None:
        """On the loop, once it has hung up."""
        self._admit()
        self._queue.cancel_client(client.number)
        self._clients.pop(client.number, None)

    @property
    def _is_busy(self) -> bool:
        return len(self._lanes) < len(self.device.lanes)

    def _step(self, has_waited: bool = False) -> None:
        """Start all that is worth starting. `has_waited` follows the end of a lane's batch."""
        self._will_step, queue, sizes = False, self._queue, self.device.info.batch_sizes
        self._admit()
        while self._lanes and (ready := queue.count(READY)) >= (sizes[-1] if self._is_busy else 1):
            # The nearest size: a batch is padded if that wastes less than it leaves behind.
            size = min(sizes, key=lambda size: abs(size - ready))
            self._start(self._run, self._lanes, queue.take(READY, size))
        self._start_decoders(has_waited)
        while self._uploaders and queue.count(PIXELS):
            self._start(self._upload, self._uploaders, queue.take(PIXELS, 1))
        has_room = len(self._suppressors) == MOST_OVERFLOWS and (has_waited or not self._is_busy)
        if has_room and queue.count(PARKED):
            queue.move(queue.take(PARKED, MOST_OVERFLOWS), READY)
            self._step()

    def _start_decoders(self, has_waited: bool) -> None:
        """Too few JPEGs for a good batch wait while there is other work to wait for."""
        queue, decoders = self._queue, self.device.decoders
        while self._decoders and queue.count(JPEG) >= decoders.least:
            self._start(self._decode, self._decoders, queue.take(JPEG, decoders.most))
        if len(self._decoders) == len(decoders.batched):
            if decoders.kind == "software":
                self._start_hybrids(JPEG)
            elif (has_waited or not self._is_busy) and queue.count(JPEG):
                self._start(self._decode, self._decoders, queue.take(JPEG, decoders.most))
        self._start_hybrids(PROGRESSIVE)

    def _start_hybrids(self, state: int) -> None:
        while self._hybrids and (jpegs := self._queue.count(state)):
            share = min(MOST_FOR_A_CORE, -(-jpegs // len(self.device.decoders.hybrid)))
            self._start(self._decode, self._hybrids, self._queue.take(state, share))

    def _admit(self) -> None:
        """From the inbox to the queue."""
        self._inbox_bytes = 0
        if not self._inbox:
            return
        senders, parts = zip(*[self._inbox.popleft() for _ in range(len(self._inbox))], strict=True)
        self._clients.update({one.number: one for one in senders})
        records = np.frombuffer(b"".join(parts), self._record)
        counts = [len(part) // self._record.itemsize for part in parts]
        clients, starts = np.repeat([(c.number, c.memory_start) for c in senders], counts, 0).T
        kinds, tickets, places = records["kind"], records["ticket"], records["place"]
        if kinds.max() < Kind.FRAME:
            self._queue.put(records, clients, starts + places)
            return
        is_view = kinds != Kind.CANCEL
        self._queue.put(records[is_view], clients[is_view], (starts + places)[is_view])
        if (is_frame := (kinds == Kind.FRAME) & (records["index"] == 0)).any():
            # None stands for a frame of an earlier worker.
            self._place(
                tickets[is_frame], list(map(frame_memory.get, places[is_frame].tolist())), 0
            )
        if not is_view.all():
            self._answer_all(self._queue.cancel(tickets[~is_view]), Outcome.CANCELLED)

    # The work on a batch.

    async def _decode(self, decoder: JpegDecoder, jpegs: Batch) -> None:
        started, records = time.perf_counter(), jpegs.records
        sizes = (records[name] for name in ("length", "width", "height"))
        blocks = await self._wait_for(partial(decoder.decode, jpegs.addresses, *sizes), jpegs)
        self._place(records["ticket"], blocks, time.perf_counter() - started, jpegs)

    async def _upload(self, _: None, picture: Batch) -> None:
        block, place = None, (int(picture.addresses[0]), int(picture.records["length"][0]))
        with suppress(OutOfGpuMemory):
            block = await self.loop.run_in_executor(self._waiters, self.device.upload, *place)
        self._place(picture.records["ticket"], [block], 0, picture)

    def _place(
        self,
        tickets: np.ndarray,
        blocks: Sequence[Block | None],
        seconds: float,
        taken: Batch | None = None,
    ) -> None:
        placed = list(filter(None, blocks))
        if len(placed) < len(blocks):
            is_placed = np.array(blocks, bool)
            if taken:
                refused = self._queue.remove_jobs(taken[~is_placed])
            else:
                refused = self._queue.cancel(tickets[~is_placed])
            self._answer_all(refused, Outcome.REFUSED)
            tickets = tickets[is_placed]
        if placed and (cancelled := self._queue.place(tickets, placed, seconds)):
            self._answer_all(cancelled, Outcome.CANCELLED)

    async def _run(self, lane: GpuLane, views: Batch) -> None:
        started = time.perf_counter()
        lane.launch(views.records, views.addresses)
        self._on_batch(len(views))
        await self._wait_for(lane.wait, views)
        counts, detections, seconds = lane.results(len(views))
        times = (started, *seconds)
        if (overflows := counts == Outcome.OVERFLOW).any():
            slots = overflows.nonzero()[0].tolist()[: len(self._suppressors)]
            downloads = [lane.runner.download_predictions(slot) for slot in slots]
            cancelled = self._queue.park(views[overflows], keep=len(slots))
            self._answer_all(cancelled, Outcome.CANCELLED)
            for slot, predictions in zip(slots, downloads, strict=True):
                view = views[slot : slot + 1]
                self._start(partial(self._suppress, predictions, times), self._suppressors, view)
            views, counts = views[~overflows], counts[~overflows]
        self._queue.remove(views)
        # Two turns of the loop from now, so that the lane's next batch is launched first.
        answer = partial(self._answer, views, counts, detections, times)
        self.loop.call_soon(partial(self.loop.call_soon, answer))

    async def _suppress(
        self, predictions: np.ndarray, times: Sequence[float], _: None, view: Batch
    ) -> None:
        self._fallbacks.report(
            "nms_on_cpu",
            "the CPU does the NMS of an image with more candidates or detections than the GPU's "
            "kernels hold; /metrics counts further ones",
        )
        (record,) = view.records
        width, height = int(record["slot"]["width"]), int(record["slot"]["height"])
        select = partial(select_detections, predictions, self._model, width, height)
        found = await self.loop.run_in_executor(self._waiters, select, query_of(record))
        rows = np.column_stack([found.class_ids, found.scores, found.boxes]).astype(np.float32)
        self._queue.remove(view)
        self._answer(view, np.array([len(found)]), rows, times)

    def _answer(
        self,
        views: Batch,
        counts: np.ndarray,
        detections: np.ndarray,
        times: Sequence[float],
        error: str = "",
    ) -> None:
        columns = (views.clients, views.records, views.decode_seconds)
        for number, answers in pack_answers(*columns, counts, detections, times):
            if client := self._clients.get(number):
                client.send(answers + error.encode())

    def _answer_all(self, views: Batch, outcome: Outcome, error: str = "") -> None:
        nothing = np.zeros((0, COLUMNS), np.float32)
        self._answer(views, np.full(len(views), outcome), nothing, (0, 0, 0, 0), error)

    # Starting and ending that work.

    def _start(
        self, work: Callable[[T, Batch], Awaitable[None]], idle: list[T], batch: Batch
    ) -> None:
        async def attempt(unit: T, readers: list[Client]) -> None:  # their memory stays mapped
            try:
                await work(unit, batch)
            except Exception as error:
                self._fail(batch, error)
            idle.append(unit)
            del self._busy_since[task]
            self._step(has_waited=idle is self._lanes)

        task = self.loop.create_task(attempt(idle.pop(), list(self._clients.values())))
        self._busy_since[task] = time.perf_counter()

    async def _wait_for(self, call: Callable[[], T], batch: Batch) -> T:
        """A lone view is spared the time that it takes to wake a thread, and to be woken by it."""
        if len(batch) == len(self._busy_since) == 1:
            return call()
        return await self.loop.run_in_executor(self._waiters, call)

    def _fail(self, batch: Batch, error: Exception) -> None:
        log.error("a batch of %d failed", len(batch), exc_info=error)
        if isinstance(error, CudaError | EngineError) and not isinstance(error, OutOfGpuMemory):
            self._fault = error
        cause = f"{type(error).__name__}: {error}"
        self._answer_all(self._queue.remove_jobs(batch), Outcome.FAILED, cause)

    def check_health(self, patience: float) -> None:
        """Raise if the GPU has failed, or a batch has taken more than `patience` seconds."""
        if self._fault:
            raise EngineError(f"inference has failed: {self._fault}")
        check_durations(self._busy_since, patience)

    def close(self) -> None:
        """Finish what is under way, then end the threads and free the device."""

        async def finish() -> None:
            while self._busy_since:
                await asyncio.wait(self._busy_since)
            self._queue = ViewQueue(self._record)  # its pictures go before their memory does

        if self.loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(finish(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
        self._waiters.shutdown()
        self.device.close()
