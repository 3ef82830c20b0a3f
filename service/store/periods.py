"""The minutes, hours and days of a time zone. A day has 23 or 25 hours when the clocks change."""

from collections.abc import Iterator
from datetime import datetime, time, timedelta, tzinfo

DAY = 24 * 3600
LENGTHS = {"1m": 60, "5m": 300, "15m": 900, "30m": 1800, "1h": 3600, "1d": DAY}


def boundaries(start: float, end: float, length: int, zone: tzinfo) -> list[int]:
    """Of the whole periods that cover this range, in Unix time. Each ends where the next starts."""
    found: list[int] = []
    for boundary in _days(start, zone) if length == DAY else _parts_of_days(start, length, zone):
        if boundary <= start:
            found = [boundary]
        elif boundary > found[-1]:
            found.append(boundary)
        if boundary >= end:
            break
    return found


def _days(start: float, zone: tzinfo) -> Iterator[int]:
    """Where the clocks skip midnight, or show it twice, this gives the day's first instant."""
    day = datetime.fromtimestamp(start, zone).date()
    while True:
        yield int(datetime.combine(day, time(), zone).timestamp())
        day += timedelta(days=1)


def _parts_of_days(start: float, length: int, zone: tzinfo) -> Iterator[int]:
    """They step through Unix time, so an hour that the clocks show twice is two periods."""
    boundary = int(start) - length
    while True:
        offset = datetime.fromtimestamp(boundary, zone).utcoffset() or timedelta()
        boundary += length - (boundary + int(offset.total_seconds())) % length
        yield boundary
