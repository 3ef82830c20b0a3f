"""The views that a GPU has been sent and has not answered, as the rows of one table.

A job's first view stands for its picture until that is on the GPU. Then all its views are ready.

    JPEG, PIXELS -> taken by a decoder or an uploader -> READY -> taken by a lane -> removed
    WAITING (its tiles) ---------------------------------^
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .memory import Block
from .records import Kind

# A row's state. One is PARKED while there is no room for the CPU's NMS, which it has shown to need.
FREE, JPEG, PROGRESSIVE, PIXELS, READY, PARKED, WAITING, TAKEN, TAKEN_AND_CANCELLED = range(9)
_FIRST_STATE = np.zeros(max(Kind) + 1, np.uint8)
_FIRST_STATE[Kind.JPEG : Kind.CANCEL] = JPEG, PROGRESSIVE, PIXELS, WAITING


@dataclass(slots=True)
class Batch:
    """Copies of some rows. Those of one client are next to each other."""

    rows: np.ndarray
    records: np.ndarray
    clients: np.ndarray  # their numbers
    addresses: np.ndarray  # of their pictures: in a client's memory, and then on the GPU
    decode_seconds: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray | slice) -> "Batch":
        columns = (self.rows, self.records, self.clients, self.addresses, self.decode_seconds)
        return Batch(*[column[index] for column in columns])


class ViewQueue:
    """For one thread, which must seldom give up the interpreter's lock: cameras' decoders want it.

    NumPy does so for over 500 values, in `arange`, in sorting, and to scatter a field of records.
    """

    def __init__(self, record: np.dtype) -> None:
        self._record_type = record
        self._round = self._arrivals = 0
        self._new_is_next = True
        # The table's columns. NumPy copies records many times as fast if it sees no fields.
        self._state = np.zeros(0, np.uint8)
        self._record = np.zeros(0, f"V{record.itemsize}")
        self._ticket = np.zeros(0, np.int64)
        self._is_new = np.zeros(0, bool)  # no view of its request was ahead of it
        self._turn = np.zeros(0, np.int64)  # the round in which it is due
        self._arrival = np.zeros(0, np.int64)
        self._client = np.zeros(0, np.int64)
        self._address = np.zeros(0, np.int64)
        self._decode_seconds = np.zeros(0, np.float64)
        self._block = np.zeros(0, object)  # held, so that the picture's memory is not reused

    def count(self, state: int) -> int:
        return self._state.tobytes().count(state)

    def _used_part(self) -> np.ndarray:
        """Of the states."""
        return self._state[: len(self._state.tobytes().rstrip(b"\0"))]

    def put(self, records: np.ndarray, clients: np.ndarray, addresses: np.ndarray) -> None:
        """Whole jobs. A frame's views wait for `place`."""
        count, ranks = len(records), records["rank"]
        rows = self._free_rows(count)
        self._state[rows] = np.where(records["index"], WAITING, _FIRST_STATE[records["kind"]])
        self._record[rows] = records.view(self._record.dtype)
        self._ticket[rows], self._is_new[rows] = records["ticket"].copy(), ranks == 0
        self._client[rows], self._address[rows] = clients, addresses
        self._turn[rows] = self._round + ranks
        self._arrival[rows] = range(self._arrivals, self._arrivals + count)
        self._arrivals += count

    def take(self, state: int, most: int) -> Batch:
        """It is then for the caller to `place` or `remove` them."""
        rows = (self._used_part() == state).nonzero()[0]
        if len(rows) > most:
            rows = self._in_turn(rows)[:most]
        if state == READY:
            self._round = max(self._round, int(self._turn[rows].max()))
        self._state[rows] = TAKEN
        return self._batch(rows)

    def place(self, tickets: np.ndarray, blocks: Sequence[Block], seconds: float) -> Batch | None:
        """These jobs' pictures are on the GPU. Returns any views that were cancelled meanwhile."""
        rows, job = self._rows_of(tickets)
        cancelled = rows[self._state[rows] == TAKEN_AND_CANCELLED]
        self._block[rows] = np.fromiter(blocks, object)[job]
        self._address[rows] = np.array([block.address for block in blocks])[job]
        self._decode_seconds[rows], self._state[rows] = seconds, READY
        return self._remove(cancelled) if len(cancelled) else None

    def park(self, batch: Batch, keep: int) -> Batch:
        """All but the first `keep`. Returns those that were cancelled meanwhile."""
        rows = batch.rows[keep:]
        cancelled = rows[self._state[rows] == TAKEN_AND_CANCELLED]
        self._state[rows] = PARKED
        return self._remove(cancelled)

    def move(self, batch: Batch, state: int) -> None:
        self._state[batch.rows] = state

    def remove(self, batch: Batch) -> None:
        self._state[batch.rows], self._block[batch.rows] = FREE, None

    def remove_jobs(self, batch: Batch) -> Batch:
        """After a failure. Returns the batch, and the views of its jobs that were waiting."""
        self.move(batch, WAITING)
        return self.cancel(batch.records["ticket"])

    def cancel(self, tickets: np.ndarray) -> Batch:
        """Returns the views that it has removed. Those that are taken follow later."""
        return self._cancel(self._rows_of(tickets)[0])

    def cancel_client(self, client: int) -> None:
        self._cancel(((self._client == client) & (self._state != FREE)).nonzero()[0])

    def _in_turn(self, rows: np.ndarray) -> np.ndarray:
        """As `Turns` orders them: every second is a new request's, and the others go round."""
        rows = rows[np.lexsort((self._arrival[rows], self._turn[rows]))]
        is_new = self._is_new[rows]
        if is_new.all():
            return rows
        place = np.where(is_new, is_new.cumsum(), (~is_new).cumsum())
        self._new_is_next = not self._new_is_next
        return rows[(2 * place + (is_new == self._new_is_next)).argsort()]

    def _rows_of(self, tickets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of these jobs, and for each its job's index."""
        used = self._used_part().nonzero()[0]
        indices = dict(zip(tickets.tolist(), itertools.count()))
        job = np.fromiter(map(indices.get, self._ticket[used].tolist(), itertools.repeat(-1)), int)
        return used[job >= 0], job[job >= 0]

    def _cancel(self, rows: np.ndarray) -> Batch:
        is_taken = self._state[rows] >= TAKEN
        self._state[rows[is_taken]] = TAKEN_AND_CANCELLED
        return self._remove(rows[~is_taken])

    def _remove(self, rows: np.ndarray) -> Batch:
        self.remove(batch := self._batch(rows))
        return batch

    def _batch(self, rows: np.ndarray) -> Batch:
        rows = rows[self._client[rows].argsort(kind="stable")]
        records = self._record[rows].view(self._record_type)
        columns = (self._client, self._address, self._decode_seconds)
        return Batch(rows, records, *[column[rows] for column in columns])

    def _free_rows(self, count: int) -> np.ndarray:
        free = (self._state[: len(self._used_part()) + count] == FREE).nonzero()[0]
        if len(free) >= count:
            return free[:count]
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray):
                more = np.zeros(max(count, len(column), 256), column.dtype)
                setattr(self, name, np.concatenate([column, more]))
        return self._free_rows(count)
