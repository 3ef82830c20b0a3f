"""What is read from a store, and the few things that are written at once and not by the writer."""

import heapq
from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import Any

import orjson
from sqlalchemy import URL, Connection, Row, delete, func, select

from . import schema
from .database import Database, upsert
from .records import KINDS, Cursor, EventPage, EventQuery, Summary

HOUR = 3600


class Store:
    """Any thread may call it. Each method raises `StoreAway` if it must."""

    def __init__(self, url: URL) -> None:
        self.database = Database(url)

    def events(self, query: EventQuery) -> EventPage:
        table = schema.events
        with self.database.reading() as connection:
            newest = connection.execute(select(schema.last_event.c.id)).scalar_one()
            first, last = _ids_between(connection, query.start, query.end, newest)
            last = min(last, newest if query.before is None else query.before - 1)
            wanted = select(table).where(table.c.id.between(max(first, query.after + 1), last))
            if query.camera:
                wanted = wanted.where(table.c.camera == query.camera)
            if query.start is not None:
                wanted = wanted.where(table.c.time >= query.start)
            if query.end is not None:
                wanted = wanted.where(table.c.time < query.end)
            order = table.c.id.desc() if query.is_newest_first else table.c.id
            wanted = wanted.order_by(order).limit(query.limit)
            # Kind by kind, as an index has each in order. So rare ones are found as quickly.
            kinds = set(query.kinds or (KINDS if query.camera else ()))
            parts = [wanted.where(table.c.kind == kind) for kind in kinds] or [wanted]
            found = [connection.execute(part).all() for part in parts]
        rows = list(heapq.merge(*found, key=attrgetter("id"), reverse=query.is_newest_first))
        del rows[query.limit :]
        read_to = rows[-1].id if len(rows) == query.limit else newest
        return EventPage(list(map(_as_json, rows)), read_to)

    def last_id(self) -> int:
        with self.database.reading() as connection:
            return connection.execute(select(schema.last_event.c.id)).scalar_one()

    def picture(self, event: int) -> bytes | None:
        table = schema.pictures
        with self.database.reading() as connection:
            return connection.scalar(select(table.c.jpeg).where(table.c.event == event))

    def summaries(self, cameras: Collection[str]) -> dict[str, Summary]:
        """Of those that have ever been read."""
        with self.database.reading() as connection:
            return read_summaries(connection, cameras)

    def camera_settings(self) -> dict[str, Any]:
        """What `save_camera_settings` was last given for each camera."""
        with self.database.reading() as connection:
            rows = connection.execute(select(schema.camera_settings))
            return {name: orjson.loads(settings) for name, settings in rows}

    def save_camera_settings(self, changes: Mapping[str, Any]) -> None:
        """All or none. Each value is stored as JSON, but None, which removes the camera's row."""
        table = schema.camera_settings
        kept = [
            {"name": name, "settings": orjson.dumps(value).decode()}
            for name, value in changes.items()
            if value is not None
        ]
        with self.database.writing() as connection:
            connection.execute(delete(table).where(table.c.name.in_(changes)))
            upsert(connection, table, kept)

    def cursor(self, receiver: str) -> Cursor | None:
        """The writer saves it."""
        with self.database.reading() as connection:
            row = connection.execute(select(schema.cursors).filter_by(receiver=receiver)).first()
        return Cursor(row.event, orjson.loads(row.unfinished)) if row else None


def read_summaries(connection: Connection, cameras: Collection[str]) -> dict[str, Summary]:
    rows = connection.execute(select(schema.cameras).where(schema.cameras.c.name.in_(cameras)))
    return {name: Summary(**orjson.loads(summary)) for name, summary in rows}


def _ids_between(
    connection: Connection, start: float | None, end: float | None, newest: int
) -> tuple[int, int]:
    """The first and the last that an event of those times can have."""
    if start is None and end is None:
        return 1, newest
    hours = schema.event_hours.c
    wanted = select(func.min(hours.first_id), func.max(hours.last_id))
    if start is not None:
        wanted = wanted.where(hours.start > int(start) - HOUR)
    if end is not None:
        wanted = wanted.where(hours.start <= int(end))
    first, last = connection.execute(wanted).one()
    return first or 1, last or 0


def _as_json(row: Row[int, float, str, str, str]) -> dict[str, Any]:
    id, time, camera, kind, details = row
    return {"id": id, "time": time, "camera": camera, "kind": kind, **orjson.loads(details)}
