"""The one thread that stores records. They wait in its queue for as long as the store is away.

Each record has its host's number, and the last number is saved in the same transaction. So a host
can send again whatever it has no receipt for, and nothing is stored twice.
"""

import itertools
import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import orjson
from sqlalchemy import select

from . import retention, schema, spool
from .address import shown
from .database import StoreAway, upsert
from .leases import LeaseState, LeaseTable
from .records import Batch, Cursor, HostEnded, NewEvent, Numbered, Progress, Receipt
from .spool import Spooled
from .store import Store
from .transaction import Transaction

log = logging.getLogger(__name__)

ROUND_SECONDS = 0.5  # between heartbeats, with which each camera's progress is saved
GATHER_SECONDS = 0.02  # between transactions, so that each carries many records
PRUNE_SECONDS = 600
SLOW_SECONDS = 5  # a store that takes longer over one transaction counts as away
MOST_AT_ONCE = 5000
MOST_WAITING = 250_000  # beyond this, records wait in their hosts alone
DAY = 24 * 3600


class Writer:
    """No method waits for the store, but `close`. `on_change` is called on the writer's thread."""

    def __init__(
        self,
        store: Store,
        server: str,
        keep_days: float,
        on_change: Callable[[], None],
        spool_file: Path | None = None,
    ) -> None:
        """`server` is the same after a restart of the hub, and another for another cluster.

        What the store has not taken at `close` waits in `spool_file` for the next writer.
        """
        self.store, self.keep_days = store, keep_days
        self.leases = LeaseState()
        self.spool_file = spool_file
        self._predecessors, spooled = spool.load(spool_file) if spool_file else ([], [])
        self._spooled = len(spooled)  # the first items
        self.last_id, self.waiting = 0, len(spooled)
        self.closing_exits: deque[NewEvent] = deque()  # written for hosts that died; take them
        self._server, self._on_change = server, on_change
        self._name = f"hub-{secrets.token_hex(4)}"  # as the host of its own records
        self._lease_table, self._wanted = LeaseTable(server), frozenset[str]()
        self._lock = threading.Lock()
        self._queue: deque[Numbered] = deque(spooled)
        self._progress: dict[str, list[Progress]] = {}  # by host, as are the next two
        self._received: dict[str, int] = {}
        self._stored: dict[str, int] = {}
        self._cursors: dict[str, Cursor] = {}  # by receiver, those that are not yet saved
        self._ended: set[str] = set()  # hosts whose last numbers are no longer needed
        self._done = 0  # items, ever
        self._has_leases = True  # until it is known
        self._error: str | None = None
        self._busy_since: float | None = None
        self._round_at = self._prune_at = 0.0
        self._has_news, self._is_closing = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)
        self._thread.start()

    @property
    def error(self) -> str | None:
        """Why the store is away."""
        since = self._busy_since
        is_stuck = since is not None and time.monotonic() - since > SLOW_SECONDS
        return self._error or (f"it has not answered for {SLOW_SECONDS} s" if is_stuck else None)

    def want(self, leases: Iterable[str]) -> None:
        """Records of a camera whose lease is another server's are dropped."""
        if (wanted := frozenset(leases)) != self._wanted and not self._is_closing:
            self._wanted, self._round_at = wanted, 0
            self._has_news.set()

    def receive(self, host: str, batch: Batch) -> Receipt:
        with self._lock:
            received = self._received.get(host, 0)
            # If this hub lacks earlier ones, the receipt makes the host begin again.
            if batch.after <= received and len(self._queue) < MOST_WAITING:
                if new := [Numbered(host, *one) for one in batch.records if one[0] > received]:
                    self._queue += new
                    self.waiting += len(new)
                    self._received[host] = received = new[-1].number
                    self._has_news.set()
                self._progress[host] = batch.progress
            return Receipt(received, self._stored.get(host, 0))

    def append(self, record: NewEvent | HostEnded) -> None:
        """One of the hub's own."""
        with self._lock:
            if isinstance(record, HostEnded):
                self._queue_progress(record.host)
                self._received.pop(record.host, None)
            self._received[self._name] = number = self._received.get(self._name, 0) + 1
            self._queue.append(Numbered(self._name, number, record))
            self.waiting += 1
        self._has_news.set()

    def save_cursor(self, receiver: str, cursor: Cursor) -> None:
        with self._lock:
            self._cursors[receiver] = cursor
        self._has_news.set()

    def unsaved_cursor(self, receiver: str) -> Cursor | None:
        return self._cursors.get(receiver)

    def mark(self) -> int:
        """The end of the queue as it is now, for `has_stored`."""
        with self._lock:
            return self._done + len(self._queue)

    def has_stored(self, mark: int) -> bool:
        return self._done >= mark

    def close(self, seconds: float) -> None:
        """Stores what waits, and gives up the leases."""
        self._is_closing = True
        self._has_news.set()
        self._thread.join(seconds)
        with self._lock:
            left = [one for one in self._queue if one.number]
        events = sum(isinstance(one.record, NewEvent) for one in left)
        if left and self.spool_file:
            try:
                spool.save(self.spool_file, Spooled([*self._predecessors, self._server], left))
                log.warning("%d events wait in %s for the next start", events, self.spool_file)
                return
            except OSError as error:
                log.error("cannot write %s: %s", self.spool_file, error.strerror)
        if events:
            log.error("%d events are lost: the store has not taken them before this stop", events)

    def _run(self) -> None:
        while not self._is_closing:
            self._has_news.clear()
            has_more = self._try_step()
            time.sleep(ROUND_SECONDS if self._error else GATHER_SECONDS)
            if not has_more:
                self._has_news.wait(self._round_at - time.monotonic())
        while self._try_step() and self._queue:  # which is false if it fails
            pass
        if not self._error:
            self._wanted, self._round_at = frozenset(), 0
            self._try_step()
        self.store.database.close()

    def _try_step(self) -> bool:
        """Returns whether there is more to do at once."""
        self._busy_since, error, has_more = time.monotonic(), None, False
        try:
            has_more = self._step()
        except StoreAway as away:
            error = away.cause
        except Exception:
            error = "an internal error; the server's log has the details"
            if error != self._error:
                log.exception("the store's writer has failed")
        place = shown(self.store.database.url)
        if error:
            self._lease_table.forget()
            self._round_at = 0
            if error != self._error:
                log.error("the store %s is away, so events wait: %s", place, error)
        elif self._error:
            log.info("the store %s is back", place)
        self._busy_since, self._error = None, error
        self._on_change()
        return has_more

    def _step(self) -> bool:
        now = time.monotonic()
        if is_round := now >= self._round_at:
            self._round_at = now + ROUND_SECONDS
        is_used = self._wanted or self._has_leases or self.leases.elsewhere
        try:
            if self._queue or self._cursors or (is_round and is_used):
                self._write(is_round)
            elif is_round:  # a server with no camera leaves the disk alone
                self.last_id = self.store.last_id()
        finally:  # as this may be what makes room in a full store
            if now >= self._prune_at and not self._prune():
                self._prune_at = now + PRUNE_SECONDS
        return now >= self._prune_at or (bool(self._queue) and self.leases.is_decided)

    def _prune(self) -> bool:
        with self.store.database.writing() as connection:
            Transaction(connection)  # for its lock
            return retention.delete_some(connection, time.time() - self.keep_days * DAY)

    def _write(self, is_round: bool) -> None:
        database, leases = self.store.database, self.leases
        with database.writing() as connection:
            transaction = Transaction(connection)
            own = connection.execute(select(schema.servers).filter_by(name=self._server)).first()
            row = {"name": self._server, "heartbeat": time.time()}
            row["started"] = own.started if own else time.time()
            stored: dict[str, int] = orjson.loads(own.stored) if own else {}
            if self._predecessors:
                stored = spool.take_over(connection, self._server, self._predecessors)
            else:
                stored = {host: last for host, last in stored.items() if host not in self._ended}
            if is_round := is_round or not own:
                upsert(connection, schema.servers, [row | {"stored": own.stored if own else "{}"}])
                # A file is locked, so whoever else is named in it has ended.
                leases = self._lease_table.renew(transaction, self._wanted, bool(database.file))
            # What was counted while the store was away waits until it is known whose camera it is.
            items = self._next_items(is_round) if leases.is_decided else []
            exits = self._apply(transaction, items, stored)
            has_leases = not is_round or self._lease_table.release(transaction, kept=leases.held)
            transaction.save()
            transaction.save_cursors(cursors := self._cursors.copy())
            upsert(connection, schema.servers, [row | {"stored": orjson.dumps(stored).decode()}])
        self.closing_exits += exits
        with self._lock:
            self.waiting -= sum(bool(self._queue.popleft().number) for _ in items)
            self._done += len(items)
            self._cursors = {k: v for k, v in self._cursors.items() if v is not cursors.get(k)}
        self._has_leases = has_leases
        self._stored, self.leases, self.last_id = stored, leases, transaction.last_id
        self._ended &= stored.keys()
        if not self._predecessors:
            # Only now, as a transaction is made again if the answer to its commit is lost.
            self._ended |= {one.record.host for one in items if isinstance(one.record, HostEnded)}
        elif self.spool_file and self.has_stored(self._spooled):
            log.info("the events that waited in %s are stored", self.spool_file)
            self._predecessors = []
            with suppress(OSError):
                self.spool_file.unlink()

    def _next_items(self, with_progress: bool) -> list[Numbered]:
        with self._lock:
            if with_progress and not self._error:  # or it would fill the queue of a full store
                for host in list(self._progress):
                    self._queue_progress(host)
            return list(itertools.islice(self._queue, MOST_AT_ONCE))

    def _queue_progress(self, host: str) -> None:
        self._queue += (Numbered(host, 0, one) for one in self._progress.pop(host, ()))

    def _apply(
        self, transaction: Transaction, items: list[Numbered], stored: dict[str, int]
    ) -> list[NewEvent]:
        """Updates `stored`. Returns the exits that it has written for hosts that died."""
        table = schema.leases.c
        holders = transaction.connection.execute(select(table.name, table.holder)).all()
        held = [name for name, holder in holders if holder == self._server]
        others = {name for name, holder in holders if holder != self._server}
        cameras = {one.record.camera for one in items if not isinstance(one.record, HostEnded)}
        ledgers, exits = transaction.ledgers(cameras - others), []
        for host, number, record in items:
            if number:
                if number <= stored.get(host, 0):
                    continue
                stored[host] = number
            if isinstance(record, HostEnded):
                before = len(transaction.events)
                for ledger in transaction.ledgers({*held, *ledgers}).values():
                    if ledger.summary.host == record.host:
                        ledger.abandon(record.cause)
                exits += [one for one in transaction.events[before:] if one.kind == "exit"]
            # Progress has no number, so it comes again if the answer to its commit was lost. It
            # must not then bring up a camera that has gone down since.
            elif (own := ledgers.get(record.camera)) and (number or record.time > own.summary.seen):
                own.take(host, record)
        return exits
