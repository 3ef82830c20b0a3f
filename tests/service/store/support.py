import sqlite3
import time
from contextlib import contextmanager
from datetime import datetime

from yoloserve.service.server.cameras.outbox import Outbox
from yoloserve.service.store.records import EventQuery
from yoloserve.service.video.frames import Event, FrameResult

COUNTS = {"line": {"in": 0, "out": 0}, "queue": {"inside": 0}}


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOON = at("2026-03-02T12:00Z")


def soon(condition):
    """As `wait_until`, for what takes milliseconds."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def cross(track=1, direction="in", label="person"):
    return Event("cross", "line", direction, track, label)


def enter(track, label="person"):
    return Event("enter", "queue", "in", track, label)


def leave(track, seconds, label="person"):
    return Event("exit", "queue", "out", track, label, seconds)


class Host:
    """A camera host's real outbox, which the test gives frames."""

    def __init__(self, name="host"):
        self.name, self.outbox = name, Outbox()

    def frame(self, time, *events, camera="door", counts=COUNTS, patience=1e9):
        result = FrameResult(8, 8, [], 1, time, list(events), counts)
        self.outbox.follow(camera, result, patience)

    def send(self, writer):
        self.outbox.acknowledge(writer.receive(self.name, self.outbox.next_batch({})))

    def flush(self, writer):
        soon(lambda: self.send(writer) or self.outbox.is_empty)

    def stop(self, writer, camera="door"):
        self.outbox.interrupt(camera, "stopped", is_final=True)
        self.flush(writer)


def drain(writer):
    mark = writer.mark()
    soon(lambda: writer.has_stored(mark))


def kill(writer):
    """What waits in it is lost, and it gives up no lease."""
    writer.store.database.close()
    writer.close(30)


def stored(writer, **query):
    return writer.store.events(EventQuery(**query)).events


def kinds(events):
    return " ".join(f"{one['kind']}{one.get('track_id', '')}" for one in events)


@contextmanager
def away(address, request):
    """PostgreSQL crashes. A file is locked by another program."""
    if address.startswith("postgresql"):
        server = request.getfixturevalue("postgresql")
        server.crash()
        try:
            yield
        finally:
            server.start()
    else:
        other = sqlite3.connect(address, isolation_level=None, timeout=30)
        other.execute("BEGIN IMMEDIATE")
        try:
            yield
        finally:
            other.close()
