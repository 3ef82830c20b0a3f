"""A made-up day at a shop's door, written into a real store, for the README's picture."""

import random
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from yoloserve.service.store.address import store_url
from yoloserve.service.store.records import Batch, NewEvent, Outage, Progress
from yoloserve.service.store.store import Store
from yoloserve.service.store.writer import Writer

CAMERA, LINE = "door", "entrance"
ARRIVALS = dict(enumerate([14, 31, 44, 58, 86, 79, 55, 52, 68, 91, 73, 34, 11], 8))  # by hour
VISIT_MINUTES = 3, 25
OUTAGE = timedelta(hours=14, minutes=35), timedelta(hours=16)

CameraRecord = NewEvent | Progress | Outage


def store_records(path: Path, records: Iterable[CameraRecord]) -> None:
    """As a camera's host and the hub would, in the order of their times."""
    ordered = sorted(records, key=lambda record: record.time)
    writer = Writer(Store(store_url(str(path), port=0)), "shop", 36500, on_change=lambda: None)
    writer.want({record.camera for record in ordered})
    writer.receive("shop", Batch(0, list(enumerate(ordered, 1)), []))
    writer.close(seconds=60)


def shop_day(midnight: datetime) -> Iterator[CameraRecord]:
    """Visitors come at random, and the camera is down for a part of the afternoon."""
    chance, day = random.Random(1), timedelta(days=1)
    start, down, up, end = ((midnight + at).timestamp() for at in (0 * day, *OUTAGE, day))
    for first, last in ((start, down), (up, end)):
        yield Progress(CAMERA, first, 1, (LINE,), ())
        yield Outage(CAMERA, last, 1, "the connection was lost")
    hours = [hour for hour, count in ARRIVALS.items() for _ in range(count)]
    for track, hour in enumerate(hours, 1):
        came = (midnight + timedelta(hours=hour + chance.random())).timestamp()
        for direction, time in (("in", came), ("out", came + 60 * chance.uniform(*VISIT_MINUTES))):
            details = {"name": LINE, "direction": direction, "track_id": track, "label": "person"}
            if not down <= time <= up:
                yield NewEvent(CAMERA, time, "cross", details)
