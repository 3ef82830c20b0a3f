"""The thread that sends to one receiver. It follows the store, its only queue, by a cursor."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from typing import Any

from ...store.database import StoreAway
from ...store.records import Cursor, EventQuery, Kind
from ...store.writer import Writer
from .addresses import Address

log = logging.getLogger(__name__)

IDLE_SECONDS = 1.0
FIRST_PAUSE = 1.0  # seconds after a failure; each further one doubles it
GIVE_UP_HOURS = 24

StoredEvent = dict[str, Any]


def backoff(failures: int, longest: float) -> float:
    return min(FIRST_PAUSE * 2 ** min(failures - 1, 30), longest)


class Sender(ABC):
    """Of the servers that share a store, only the one with the receiver's lease sends."""

    def __init__(self, name: str, address: Address, writer: Writer) -> None:
        self.name, self.lease = name, address.key
        self.error: str | None = None  # why the last attempt has failed
        self.sent = self.failed = self.given_up = 0
        self._address, self._writer = address, writer
        self._began = time.time()
        self._read_to: int | None = None  # the cursor, while it holds the lease
        self._news = threading.Event()
        self._stop_by: float | None = None  # by `time.monotonic`
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._news.set()

    def stop(self, seconds: float) -> None:
        """It may take that long to send what is due. The rest waits for the next start."""
        self._stop_by = time.monotonic() + seconds
        self.wake()

    def join(self) -> None:
        """One that hangs in an attempt is left behind."""
        self._thread.join((self._stop_by or 0) - time.monotonic())

    @property
    @abstractmethod
    def waiting(self) -> int: ...

    @abstractmethod
    def _resume(self, unfinished: list[Any]) -> None:
        """It has gained the lease. `unfinished` is what was last given to `_save`."""

    @abstractmethod
    def _step(self) -> float:
        """Sends some of what is due. Returns the seconds until more is."""

    @abstractmethod
    def _release(self) -> None:
        """It has lost the lease, or is stopping."""

    def _run(self) -> None:
        while True:
            self._news.clear()
            stop_by, pause = self._stop_by, self._try_step()
            if stop_by and (pause > 0 or time.monotonic() > stop_by):
                return self._release()
            self._news.wait(pause)

    def _try_step(self) -> float:
        try:
            if self.lease not in self._writer.leases.held:
                self._read_to = None
                self._release()
                return IDLE_SECONDS
            if self._read_to is None:
                cursor = self._cursor()
                self._resume(cursor.unfinished)
                self._read_to = cursor.event
            return self._step()
        except StoreAway:  # the writer says so in the log
            return IDLE_SECONDS
        except Exception:
            if self.error != (error := "an internal error"):
                log.exception("the sender for %s has failed", self.name)
            self.error = error
            return IDLE_SECONDS

    def _cursor(self) -> Cursor:
        """A new receiver gets nothing from before it was named."""
        store = self._writer.store
        if cursor := self._writer.unsaved_cursor(self.lease) or store.cursor(self.lease):
            return cursor
        page = store.events(EventQuery(start=self._began, limit=1))
        cursor = Cursor(page.events[0]["id"] - 1 if page.events else page.read_to, [])
        self._writer.save_cursor(self.lease, cursor)
        return cursor

    def _read(self, limit: int, *kinds: Kind) -> tuple[list[StoredEvent], int]:
        """The next events, and the cursor that follows them."""
        assert self._read_to is not None
        if not limit or self._writer.error or self._writer.last_id == self._read_to:
            return [], self._read_to
        page = self._writer.store.events(EventQuery(kinds=kinds, after=self._read_to, limit=limit))
        return page.events, 0 if page.read_to < self._read_to else page.read_to  # a new store

    def _save(self, unfinished: list[Any]) -> None:
        assert self._read_to is not None
        self._writer.save_cursor(self.lease, Cursor(self._read_to, unfinished))

    def _fresh(self, events: list[StoredEvent]) -> list[StoredEvent]:
        """Gives the others up."""
        oldest = time.time() - GIVE_UP_HOURS * 3600
        if old := [event["id"] for event in events if event["time"] < oldest]:
            self.given_up += len(old)
            message = "%s is not sent %d events that are over %d hours old, with ids from %d to %d"
            log.error(message, self.name, len(old), GIVE_UP_HOURS, min(old), max(old))
        return [event for event in events if event["time"] >= oldest]

    def _note(self, error: str | None) -> None:
        """How an attempt has ended."""
        if error and error != self.error:
            log.warning("%s at %s will be retried: %s", self.name, self._address, error)
        elif self.error and not error:
            log.info("%s at %s works again", self.name, self._address)
        self.error = error
        self.failed += error is not None
