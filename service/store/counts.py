"""A camera's counts by period, as JSON or CSV. They come from the totals, and not the events."""

import bisect
import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple

import orjson
from sqlalchemy import select

from ..errors import BadOption
from ..spreadsheets import as_text
from . import schema
from .periods import boundaries
from .records import Summary
from .store import Store, read_summaries
from .totals import ENTRIES, LONGEST, MINUTE, OCCUPIED, PEAK, QUARTER, STAYED, STAYS, Totals

Counts = dict[str, float | None]


@dataclass(frozen=True)
class CountsQuery:
    camera: str
    start: float
    end: float
    length: int  # of a period, in seconds
    zone: tzinfo


class Period(NamedTuple):
    start: str
    end: str
    watched: float
    totals: Totals


def counts_json(store: Store, query: CountsQuery) -> bytes:
    periods, every = _read(store, query)
    nothing = _counts(every)
    described = [
        {
            "start": start,
            "end": end,
            "watched": watched,
            # A line or zone is left out of the periods in which the camera ran without it.
            "counts": _counts(totals) if watched else nothing | _counts(totals),
            "counts_by_class": _by_class(totals if watched else _sum(every, totals)),
        }
        for start, end, watched, totals in periods
    ]
    return orjson.dumps({"periods": described})


def counts_csv(store: Store, query: CountsQuery, with_classes: bool) -> bytes:
    """A row for each period. A cell is empty where its line or zone was not watched.

    Each name is only a part of a heading, so no spreadsheet takes `007` or `3-4` for a number.
    """
    periods, every = _read(store, query)
    if with_classes:
        every = _sum(every, *(period.totals for period in periods))
    columns = list(dict(_cells(every, with_classes)))
    text = io.StringIO()
    headings = ["start", "end", "watched", *(as_text(" ".join(key)) for key in columns)]
    table = csv.writer(text)
    table.writerow(headings)
    for start, end, watched, totals in periods:
        cells = dict(_cells(_sum(totals, _classes_of(every, within=totals)), with_classes))
        table.writerow([start, end, watched, *map(cells.get, columns)])
    # Excel reads a file as UTF-8 only if it starts with a BOM, which other readers trip over.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def _read(store: Store, query: CountsQuery) -> tuple[list[Period], Totals]:
    """Also zero totals with each line and zone that the camera has, or had in that range."""
    edges = boundaries(query.start, query.end, query.length, query.zone)
    sums = [Totals() for _ in edges[1:]]
    table = schema.totals.c
    unit = MINUTE if query.length < QUARTER else QUARTER
    wanted = select(table.seconds, table.start, table.counts).where(
        table.camera == query.camera,
        table.seconds.in_({unit, QUARTER}),
        table.start.between(edges[0] // QUARTER * QUARTER, ceil(edges[-1] / QUARTER) * QUARTER - 1),
    )
    with store.database.reading() as connection:
        summary = read_summaries(connection, [query.camera]).get(query.camera) or Summary()
        rows = connection.execute(wanted).all()
    stored: dict[int, dict[int, Totals]] = {MINUTE: {}, QUARTER: {}}
    for seconds, start, counts in rows:
        stored[seconds][start] = Totals.loads(counts)
    if unit == MINUTE and _deleted_until(stored[MINUTE], stored[QUARTER]) > edges[0]:
        raise BadOption(
            "single minutes of that time have been deleted, as --keep-days was shorter then; ask "
            "for every=15m or longer"
        )
    for start, totals in stored[unit].items():
        if edges[0] <= start < edges[-1]:
            sums[bisect.bisect(edges, start) - 1].add(totals)
    times = [datetime.fromtimestamp(edge, query.zone).isoformat() for edge in edges]
    periods = [
        # A clock that was set back has lived through some seconds twice.
        Period(*span, round(min(totals.watched, end - start), 3), totals)
        for span, (start, end), totals in zip(pairwise(times), pairwise(edges), sums, strict=True)
    ]
    lines = [*summary.crossings, *(name for one in sums for name in one.lines)]
    zones = [*summary.inside, *(name for one in sums for name in _zones(one))]
    return periods, Totals(
        lines={name: {} for name in lines}, zones_watched=dict.fromkeys(zones, 0)
    )


def _deleted_until(minutes: dict[int, Totals], quarters: dict[int, Totals]) -> int:
    """The oldest minutes go first, and leave a quarter that was watched for longer than they."""
    for start, quarter in sorted(quarters.items(), reverse=True):
        left = [one for one in range(start, start + QUARTER, MINUTE) if one in minutes]
        if quarter.watched - sum(minutes[one].watched for one in left) > 1e-3:
            return min(left, default=start + QUARTER)
    return 0


def _counts(totals: Totals) -> dict[str, Counts]:
    counts = {name: _line(by_class.values()) for name, by_class in totals.lines.items()}
    for name in _zones(totals):  # a name may have been a line's and then a zone's
        counts[name] = counts.get(name, {}) | _zone(totals, name)
    return counts


def _by_class(totals: Totals) -> dict[str, dict[str, Counts]]:
    found = {
        name: {label: _line([own]) for label, own in by_class.items()}
        for name, by_class in totals.lines.items()
    }
    for name in _zones(totals):
        by_class = found.setdefault(name, {})
        for label in totals.zones_by_class.get(name, ()):
            by_class[label] = by_class.get(label, {}) | _zone(totals, name, label)
    return found


def _line(crossings: Iterable[list[int]]) -> Counts:
    went_in, went_out = map(sum, zip([0, 0], *crossings, strict=True))
    return {"in": went_in, "out": went_out}


def _zone(totals: Totals, name: str, label: str | None = None) -> Counts:
    figures, watched = totals.zone(name, label), totals.zones_watched.get(name)
    stays = figures[STAYS]
    return {
        "entries": figures[ENTRIES],
        "mean_inside": round(figures[OCCUPIED] / watched, 4) if watched else None,
        "peak_inside": figures[PEAK],
        "mean_seconds": round(figures[STAYED] / stays, 3) if stays else None,
        "longest_seconds": figures[LONGEST] if stays else None,
    }


def _zones(totals: Totals) -> list[str]:
    return list(totals.zones_watched | totals.zones)


def _sum(*parts: Totals) -> Totals:
    total = Totals()
    for part in parts:
        total.add(part)
    return total


def _classes_of(every: Totals, within: Totals) -> Totals:
    """Zeros for each class of `every`, at the lines and zones that `within` has."""
    zeros = Totals()
    for name in within.lines:
        for label in every.lines[name]:
            zeros.line(name, label)
    for name in _zones(within):
        for label in every.zones_by_class.get(name, ()):
            zeros.zone(name, label)
    return zeros


def _cells(totals: Totals, with_classes: bool) -> Iterator[tuple[tuple[str, ...], Any]]:
    by_class = _by_class(totals) if with_classes else {}
    for name, counts in _counts(totals).items():
        yield from (((name, what), value) for what, value in counts.items())
        for label, own in by_class.get(name, {}).items():
            yield from (((name, label, what), value) for what, value in own.items())
