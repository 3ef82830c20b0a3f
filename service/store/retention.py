"""Deletes old events with their pictures, and the totals of single minutes."""

from sqlalchemy import Connection, delete, select, update

from . import schema
from .store import HOUR
from .totals import MINUTE

MOST_EVENTS = 5000  # in one step, as new events wait meanwhile


def delete_some(connection: Connection, before: float) -> bool:
    """A part of the oldest hour, if that has ended by then. Returns whether there may be more."""
    hours, events, totals = schema.event_hours, schema.events, schema.totals
    execute = connection.execute
    oldest = execute(select(hours).order_by(hours.c.start).limit(1)).first()
    is_due = oldest is not None and oldest.start + HOUR <= before
    if oldest and is_due:
        last = min(oldest.last_id, oldest.first_id + MOST_EVENTS - 1)
        old = events.c.id.between(oldest.first_id, last), events.c.time < oldest.start + HOUR
        pictured = schema.pictures.c.event.in_(select(events.c.id).where(*old))
        execute(delete(schema.pictures).where(pictured))
        execute(delete(events).where(*old))
        if last < oldest.last_id:
            execute(update(hours).filter_by(start=oldest.start).values(first_id=last + 1))
            return True
        execute(delete(hours).filter_by(start=oldest.start))
    until = int(min(before, oldest.start + HOUR) if oldest else before)
    every_camera = totals.c.camera.in_(select(schema.cameras.c.name))  # so that the key is used
    execute(delete(totals).where(every_camera, totals.c.seconds == MINUTE, totals.c.start < until))
    holders = select(schema.leases.c.holder)
    servers = schema.servers.c
    execute(delete(schema.servers).where(servers.heartbeat < before, servers.name.not_in(holders)))
    return is_due
