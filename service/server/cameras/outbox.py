"""A host's records for the store. Each is kept until the hub says that it has been committed."""

import itertools
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Mapping

from ...store.records import Batch, NewEvent, Outage, Progress, Receipt, Record
from ...video.frames import FrameResult
from .stays import OpenStays

log = logging.getLogger(__name__)

# That wait for a store or a hub that is away. Past the second limit, alerts lose their pictures.
MOST_RECORDS, MOST_PICTURE_BYTES = 100_000, 64 << 20
BATCH_RECORDS, BATCH_BYTES = 2000, 4 << 20  # Ray's object store is small
OVERFLOW = "its events were lost, as the store was away for too long"


class Outbox:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: deque[tuple[int, Record]] = deque()
        self._numbers = itertools.count(1)
        self._picture_bytes = self._lost = 0
        self._offered = self._received = 0  # the numbers of the last record sent, and taken
        self._was_refused = False
        self._is_full = False  # and it stays so until half is stored
        self._progress: dict[str, Progress | None] = {}  # None once its outage is recorded
        self._stays = defaultdict[str, OpenStays](OpenStays)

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
            last, stays = self._progress.get(camera), self._stays[camera]
            if self._is_full:  # so that this time does not read as "nobody came"
                self._add_outage(camera, OVERFLOW)
                self._lost += len(stays.events_of(result))
                return False
            if last and not -1 < result.time - last.time <= patience:
                self._add_outage(camera, "no frame was counted for a while, or the clock was set")
                last = None
            now, regions = round(result.time, 6), _lines_and_zones(result)
            progress = Progress(camera, now, 1, *regions)
            if not last:
                self._append(progress)
            for event in stays.events_of(result, is_after_outage=not last):
                details = event.to_json()
                self._append(NewEvent(camera, now, details.pop("kind"), details))
            if last and regions != (last.lines, last.zones):  # after the exits of those removed
                self._append(progress)
            self._progress[camera] = progress
            return len(self._records) > before

    def interrupt(self, camera: str, cause: str, next_id: int = 1, is_final: bool = False) -> None:
        """The camera's tracks have ended."""
        with self._lock:
            self._stays.pop(camera, None)
            self._add_outage(camera, cause, next_id, is_final)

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
                one._replace(next_id=next_ids.get(name, 1))
                for name, one in self._progress.items()
                if one and not newest
            ]
            return Batch(self._received, records, progress, len(newest), self._lost)

    def acknowledge(self, receipt: Receipt) -> None:
        with self._lock:
            self._received, self._was_refused = receipt.received, receipt.received < self._offered
            while self._records and self._records[0][0] <= receipt.stored:
                self._picture_bytes -= _picture_size(self._records.popleft()[1])
            self._is_full &= len(self._records) > MOST_RECORDS // 2

    def _add_outage(
        self, camera: str, cause: str, next_id: int = 1, is_final: bool = False
    ) -> None:
        last = self._progress.get(camera)
        if last or is_final or camera not in self._progress:
            since = last.time if last else round(time.time(), 6)
            self._append(Outage(camera, since, next_id, cause, is_final))
        self._progress[camera] = None
        if is_final:
            del self._progress[camera]

    def _append(self, record: Record) -> None:
        self._records.append((next(self._numbers), record))
        self._picture_bytes += _picture_size(record)


def _lines_and_zones(result: FrameResult) -> tuple[tuple[str, ...], tuple[str, ...]]:
    lines = tuple(name for name, own in result.counts.items() if "inside" not in own)
    return lines, tuple(name for name in result.counts if name not in lines)


def _picture_size(record: Record) -> int:
    return len(record.picture or b"") if isinstance(record, NewEvent) else 0
