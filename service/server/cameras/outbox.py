"""A host's records for the store. Each is kept until the hub says that it has been committed."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from ...store.records import Batch, NewEvent, Outage, Progress, Receipt, Record
from ...video.frames import FrameResult

log = logging.getLogger(__name__)

# That wait for a store or a hub that is away. Past the second limit, alerts lose their pictures.
MOST_RECORDS, MOST_PICTURE_BYTES = 100_000, 64 << 20
BATCH_RECORDS, BATCH_BYTES = 2000, 4 << 20  # Ray's object store is small
OVERFLOW = "its events were lost, as the store was away for too long"


@dataclass(slots=True)
class _Watch:
    """A camera that is up."""

    seen: float
    lines: tuple[str, ...]
    zones: tuple[str, ...]


class Outbox:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._records: deque[tuple[int, Record]] = deque()
        self._numbers = itertools.count(1)
        self._picture_bytes = self._lost = 0
        self._offered = self._received = 0  # the numbers of the last record sent, and taken
        self._was_refused = False
        self._is_full = False  # and it stays so until half is stored
        self._watches: dict[str, _Watch | None] = {}  # None once its outage is recorded

    @property
    def is_empty(self) -> bool:
        return not self._records

    def add(self, event: NewEvent) -> None:
        with self._lock:
            if self._is_full:
                self._lost += 1
                return
            if event.picture and self._picture_bytes + len(event.picture) > MOST_PICTURE_BYTES:
                log.error(
                    "an alert of camera %s loses its picture: the store is away", event.camera
                )
                event = event._replace(picture=None)
            self._append(event)

    def follow(self, camera: str, result: FrameResult, patience: float) -> bool:
        """Take a frame, and say whether it has added a record. A longer gap is an outage."""
        with self._lock:
            before = len(self._records)
            if before >= MOST_RECORDS and not self._is_full:
                log.error("events are being lost: %d wait for the store, the limit", MOST_RECORDS)
                self._is_full = True
            watch = self._watches.get(camera)
            if self._is_full:  # so that this time does not read as "nobody came"
                self.interrupt(camera, OVERFLOW)
                self._lost += len(result.events)
                return False
            if watch and not -1 < result.time - watch.seen <= patience:
                self.interrupt(camera, "no frame was counted for a while, or the clock was set")
                watch = None
            watch = watch or self._watch(camera, result)
            watch.seen = result.time
            for event in result.events:
                details = event.to_json()
                self._append(NewEvent(camera, round(result.time, 6), details.pop("kind"), details))
            if tuple(result.counts) != watch.lines + watch.zones:
                self._watch(camera, result)
            return len(self._records) > before

    def interrupt(self, camera: str, cause: str, next_id: int = 1, is_final: bool = False) -> None:
        with self._lock:
            watch = self._watches.get(camera)
            if watch or is_final or camera not in self._watches:
                since = round(watch.seen if watch else time.time(), 6)
                self._append(Outage(camera, since, next_id, cause, is_final))
            self._watches[camera] = None
            if is_final:
                del self._watches[camera]

    def next_batch(self, next_ids: Mapping[str, int]) -> Batch:
        with self._lock:
            sent = max(0, self._received + 1 - self._records[0][0]) if self._records else 0
            unsent = max(0, len(self._records) - sent)
            # From the end, as many may be waiting that the hub has already.
            newest = list(itertools.islice(reversed(self._records), unsent))
            records, size = list[tuple[int, Record]](), 0
            # A hub whose queue is full refuses batches. Whole ones would only use up its core.
            most = 1 if self._was_refused else BATCH_RECORDS
            while newest and len(records) < most and size < BATCH_BYTES:
                records.append(newest.pop())
                size += _picture_size(records[-1][1])
            self._offered = records[-1][0] if records else 0
            progress = [
                Progress(name, round(one.seen, 6), next_ids.get(name, 1), one.lines, one.zones)
                for name, one in self._watches.items()
                if one and not newest
            ]
            return Batch(self._received, records, progress, len(newest), self._lost)

    def acknowledge(self, receipt: Receipt) -> None:
        with self._lock:
            self._received, self._was_refused = receipt.received, receipt.received < self._offered
            while self._records and self._records[0][0] <= receipt.stored:
                self._picture_bytes -= _picture_size(self._records.popleft()[1])
            self._is_full &= len(self._records) > MOST_RECORDS // 2

    def _watch(self, camera: str, result: FrameResult) -> _Watch:
        lines = tuple(name for name, own in result.counts.items() if "inside" not in own)
        zones = tuple(name for name, own in result.counts.items() if "inside" in own)
        self._append(Progress(camera, round(result.time, 6), 1, lines, zones))
        self._watches[camera] = watch = _Watch(result.time, lines, zones)
        return watch

    def _append(self, record: Record) -> None:
        self._records.append((next(self._numbers), record))
        self._picture_bytes += _picture_size(record)


def _picture_size(record: Record) -> int:
    return len(record.picture or b"") if isinstance(record, NewEvent) else 0
