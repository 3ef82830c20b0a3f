"""One write to the store: records go in, and all that follows from them is saved together."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import orjson
from sqlalchemy import Connection, insert, select, update

from . import schema
from .database import upsert
from .ledger import Ledger
from .records import Cursor, NewEvent, Summary
from .store import HOUR, read_summaries
from .totals import MINUTE, QUARTER, Totals

# In one statement. A store that was away for weeks is given more minutes than that has room for.
MOST_PERIODS = 1000


class Transaction:
    """Nothing is remembered from one to the next, so one that fails is simply made again."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.last_id = connection.execute(select(schema.last_event).with_for_update()).scalar_one()
        self.events: list[NewEvent] = []
        self._ledgers: dict[str, Ledger] = {}

    def ledgers(self, cameras: Collection[str]) -> dict[str, Ledger]:
        if missing := set(cameras) - self._ledgers.keys():
            stored = read_summaries(self.connection, missing)
            for name in missing:
                self._ledgers[name] = Ledger(name, stored.get(name) or Summary(), self.events)
        return {name: self._ledgers[name] for name in cameras}

    def save_cursors(self, cursors: Mapping[str, Cursor]) -> None:
        rows = [
            {"receiver": name, "event": event, "unfinished": orjson.dumps(unfinished).decode()}
            for name, (event, unfinished) in cursors.items()
        ]
        upsert(self.connection, schema.cursors, rows)

    def save(self) -> None:
        summaries = [
            {"name": name, "summary": orjson.dumps(ledger.summary).decode()}
            for name, ledger in self._ledgers.items()
            if ledger.summary != Summary()
        ]
        upsert(self.connection, schema.cameras, summaries)
        for seconds in (MINUTE, QUARTER):
            self._save_totals(seconds)
        if self.events:
            self._save_events()

    def _save_events(self) -> None:
        rows, pictures = [], []
        hours: dict[int, list[int]] = {}  # the first id and the last
        for id, (camera, time, kind, details, picture) in enumerate(self.events, self.last_id + 1):
            if picture:
                pictures.append({"event": id, "jpeg": picture})
                details = details | {"picture": f"/events/{id}/picture"}
            text = orjson.dumps(details).decode()
            rows.append({"id": id, "time": time, "camera": camera, "kind": kind, "details": text})
            hours.setdefault(int(time // HOUR * HOUR), [id, id])[1] = id
        self.last_id += len(rows)
        execute, table = self.connection.execute, schema.event_hours
        execute(insert(schema.events), rows)
        upsert(self.connection, schema.pictures, pictures)
        execute(update(schema.last_event), {"id": self.last_id})
        for start, first_id, _ in execute(select(table).where(table.c.start.in_(hours))):
            hours[start][0] = first_id
        spans = [{"start": at, "first_id": ids[0], "last_id": ids[1]} for at, ids in hours.items()]
        upsert(self.connection, table, spans)

    def _save_totals(self, seconds: int) -> None:
        sums: dict[tuple[str, int], Totals] = defaultdict(Totals)
        for camera, ledger in self._ledgers.items():
            for start, totals in ledger.minutes.items():
                sums[camera, start // seconds * seconds].add(totals)
        table, starts = schema.totals, list({start for _, start in sums})
        stored = select(table.c.camera, table.c.start, table.c.counts).where(
            table.c.camera.in_({camera for camera, _ in sums}), table.c.seconds == seconds
        )
        for first in range(0, len(starts), MOST_PERIODS):
            some = stored.where(table.c.start.in_(starts[first : first + MOST_PERIODS]))
            for camera, start, counts in self.connection.execute(some):
                if (camera, start) in sums:
                    sums[camera, start].add(Totals.loads(counts))
        rows = [
            {"camera": camera, "seconds": seconds, "start": start, "counts": totals.dumps()}
            for (camera, start), totals in sums.items()
        ]
        upsert(self.connection, table, rows)
