"""The views that a GPU has been sent and has not answered, as the rows of one table.

A job's first view stands for its picture until that is on the GPU. Then all its views are ready.

    JPEG, PIXELS -> taken by a decoder or an uploader -> READY -> taken by a lane -> removed
    WAITING (its tiles) ---------------------------------^
"""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from .memory import Block
from .records import Kind

# A row's state. Threads take rows that are in one of the `QUEUES`.
FREE, JPEG, PIXELS, READY, PARKED, WAITING, TAKEN, TAKEN_AND_CANCELLED = range(8)
QUEUES = (JPEG, PIXELS, READY)
_FIRST_STATE = np.zeros(max(Kind) + 1, np.uint8)
_FIRST_STATE[[Kind.JPEG, Kind.PIXELS, Kind.FRAME]] = JPEG, PIXELS, READY
DECODE_BATCH = 16
MOST_OVERFLOWS = 4  # whose predictions wait for the CPU's NMS; each takes megabytes


@dataclass(eq=False)
class Client:
    send: Callable[[bytes], None]  # takes a group of answers, on any thread
    memory: object = None  # held, as a picture in it may be being read when the client hangs up
    memory_start: int = 0  # the address from which its records' places count
    number: int = field(default_factory=itertools.count().__next__)


@dataclass(slots=True)
class Batch:
    """Copies of some rows. Those of one client are next to each other."""

    rows: np.ndarray
    records: np.ndarray
    clients: np.ndarray  # their numbers
    addresses: np.ndarray  # of their pictures on the GPU
    decode_seconds: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray | slice) -> "Batch":
        columns = (self.rows, self.records, self.clients, self.addresses, self.decode_seconds)
        return Batch(*[column[index] for column in columns])


class ViewQueue:
    """Any thread may call it. An idle one takes what is there at once: none waits on a timer."""

    def __init__(self, record: np.dtype, batch_sizes: Sequence[int]) -> None:
        self._batch_sizes = batch_sizes
        self._lock = threading.Lock()
        self._has_work = {state: threading.Condition(self._lock) for state in QUEUES}
        self._busy = dict.fromkeys(QUEUES, 0)  # threads
        self._jpegs_are_overdue = False
        self._room_for_overflows = MOST_OVERFLOWS
        self._closed = False
        self._round = self._arrivals = 0
        self._new_is_next = True
        # The table's columns.
        self._state = np.zeros(0, np.uint8)
        self._record = np.zeros(0, record)
        self._client = np.zeros(0, np.int64)
        self._turn = np.zeros(0, np.int64)  # the round in which it is due
        self._arrival = np.zeros(0, np.int64)
        self._address = np.zeros(0, np.int64)
        self._decode_seconds = np.zeros(0, np.float64)
        self._memory = np.zeros(0, object)  # that the picture is in: the client's, then a `Block`

    def put(self, client: Client, records: np.ndarray, frames: Sequence[Block] = ()) -> None:
        """Records of pictures, or else of `frames`."""
        count = len(records)
        with self._lock:
            rows = self._free_rows(count)
            self._record[rows] = records
            self._client[rows], self._memory[rows] = client.number, client
            self._turn[rows] = self._round + records["rank"]
            self._arrival[rows] = np.arange(self._arrivals, self._arrivals + count)
            self._arrivals += count
            if frames:
                self._set_pictures(rows, np.array(frames, object), np.arange(count), 0)
            else:
                self._record["place"][rows] += client.memory_start
                first_states = _FIRST_STATE[records["kind"]]
                self._state[rows] = np.where(records["index"], WAITING, first_states)
            self._wake()

    @contextmanager
    def taking(self, queue: int) -> Iterator[Batch | None]:
        """Waits for a batch, which the block has to `place` or `remove`. None if closed."""
        with self._lock:
            self._has_work[queue].wait_for(lambda: self._closed or self._is_worth_taking(queue))
            batch = None if self._closed else self._take(queue)
            self._busy[queue] += 1
            self._wake()
        try:
            yield batch
        finally:
            with self._lock:
                self._busy[queue] -= 1
                if queue == READY:
                    self._jpegs_are_overdue = JPEG in self._state
                self._wake()

    def place(self, firsts: Batch, blocks: Sequence[Block], seconds: float) -> Batch:
        """These jobs' pictures are on the GPU. Returns the views that were cancelled meanwhile."""
        with self._lock:
            rows, job = self._rows_of(firsts.records["ticket"])
            cancelled = firsts.rows[self._state[firsts.rows] == TAKEN_AND_CANCELLED]
            self._set_pictures(rows, np.array(blocks, object), job, seconds)
            dropped = self._remove(cancelled)
            self._wake()
        return dropped

    def remove(self, batch: Batch) -> None:
        with self._lock:
            self._state[batch.rows], self._memory[batch.rows] = FREE, None

    def remove_jobs(self, batch: Batch) -> Batch:
        """After a failure. Returns the rest of the batch, and the waiting views of its jobs."""
        with self._lock:
            rows, _ = self._rows_of(np.unique(batch.records["ticket"]))
            return self._remove(rows[(self._state[rows] < TAKEN) | np.isin(rows, batch.rows)])

    def claim_cpu_nms(self, view: Batch) -> bool:
        """If too many wait for that already, the view is parked, and runs again later."""
        with self._lock:
            if not self._room_for_overflows:
                self._state[view.rows] = PARKED
                return False
            self._room_for_overflows -= 1
            return True

    def release_cpu_nms(self) -> None:
        with self._lock:
            self._room_for_overflows += 1
            self._wake()

    def cancel(self, tickets: np.ndarray) -> Batch:
        """Returns the views that it has removed. Those that a thread has taken follow later."""
        with self._lock:
            return self._cancel(self._rows_of(tickets)[0])

    def cancel_client(self, client: int) -> None:
        with self._lock:
            self._cancel(np.flatnonzero((self._client == client) & (self._state != FREE)))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for condition in self._has_work.values():
                condition.notify_all()

    # When to take, and what.

    def _wake(self) -> None:
        for queue, condition in self._has_work.items():
            if self._is_worth_taking(queue):
                condition.notify()

    def _is_worth_taking(self, queue: int) -> bool:
        """A small batch costs more for each view. So while the GPU is busy anyway, it may grow."""
        states = self._state.tobytes()
        waiting = states.count(queue)
        if queue == READY:
            waiting += min(states.count(PARKED), self._room_for_overflows)
        if queue == READY and self._busy[READY]:
            return waiting >= self._batch_sizes[-1]
        # A JPEG waits for the end of one of the lanes' batches at most.
        if queue == JPEG and (
            self._busy[JPEG] or (self._busy[READY] and not self._jpegs_are_overdue)
        ):
            return waiting >= DECODE_BATCH // 2
        return waiting > 0

    def _take(self, queue: int) -> Batch:
        rows = np.flatnonzero(self._state == queue)
        most = DECODE_BATCH if queue == JPEG else 1
        if queue == READY:
            if len(parked := np.flatnonzero(self._state == PARKED)):
                rows = np.append(rows, self._in_turn(parked)[: self._room_for_overflows])
            # A batch is padded if that wastes less than it leaves behind.
            most = min(self._batch_sizes, key=lambda size: abs(size - len(rows)))
        if len(rows) > most:
            rows = self._in_turn(rows)[:most]
        if queue == READY:
            self._round = max(self._round, int(self._turn[rows].max()))
        if queue == JPEG:
            self._jpegs_are_overdue = False
        self._state[rows] = TAKEN
        return self._batch(rows)

    def _in_turn(self, rows: np.ndarray) -> np.ndarray:
        """As `Turns` orders them: every second is a new request's, and the others go round."""
        rows = rows[np.lexsort((self._arrival[rows], self._turn[rows]))]
        is_new = self._record["rank"][rows] == 0
        place = np.where(is_new, np.cumsum(is_new), np.cumsum(~is_new))
        self._new_is_next = not self._new_is_next
        return rows[np.argsort(2 * place + (is_new == self._new_is_next))]

    # The table.

    def _rows_of(self, tickets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of these jobs, and for each its job's index."""
        used = np.flatnonzero(self._state)
        found, job = np.nonzero(self._record["ticket"][used, None] == tickets)
        return used[found], job

    def _set_pictures(
        self, rows: np.ndarray, blocks: np.ndarray, which: np.ndarray, seconds: float
    ) -> None:
        self._memory[rows] = blocks[which]
        self._address[rows] = np.array([block.address for block in blocks], np.int64)[which]
        self._decode_seconds[rows] = seconds
        self._state[rows] = READY

    def _cancel(self, rows: np.ndarray) -> Batch:
        is_taken = self._state[rows] >= TAKEN
        self._state[rows[is_taken]] = TAKEN_AND_CANCELLED
        return self._remove(np.unique(rows[~is_taken]))

    def _remove(self, rows: np.ndarray) -> Batch:
        self._state[rows], self._memory[rows] = FREE, None
        return self._batch(rows)

    def _batch(self, rows: np.ndarray) -> Batch:
        rows = rows[np.argsort(self._client[rows], kind="stable")]
        columns = (self._record, self._client, self._address, self._decode_seconds)
        return Batch(rows, *[column.take(rows) for column in columns])

    def _free_rows(self, count: int) -> np.ndarray:
        if len(free := np.flatnonzero(self._state == FREE)) >= count:
            return free[:count]
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray):
                more = np.zeros(max(count, len(column), 256), column.dtype)
                setattr(self, name, np.concatenate([column, more]))
        return self._free_rows(count)
