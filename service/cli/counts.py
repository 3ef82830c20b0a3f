"""The tables that `track` ends with."""

from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from typing import Self

from ..video.frames import FrameResult
from ..video.regions import Regions
from . import common

ALL = "(all)"
Rows = list[list[object]]


class Summary:
    def __init__(self, regions: Regions) -> None:
        self.regions = regions
        self.frames = self._last_id = 0
        self._tracks = Counter[str]()  # by their label when they were confirmed
        self._passes = Counter[tuple[str, str, str]]()  # by name, label and direction

    def add(self, result: FrameResult) -> None:
        self.frames += 1
        new = {
            found.track_id: found.label
            for found in reversed(result.detections)
            if found.track_id and found.track_id > self._last_id  # ids are given in order
        }
        if new:
            self._tracks.update(new.values())
            self._last_id = max(new)
        for event in result.events:
            self._passes[event.name, event.label, event.direction] += 1

    def copy(self) -> Self:
        own = copy(self)
        own._tracks, own._passes = self._tracks.copy(), self._passes.copy()
        return own

    def include(self, other: Self) -> None:
        self._tracks += other._tracks
        self._passes += other._passes

    def print(self) -> None:
        if self.frames:
            _print_tables([], lambda rows_of: rows_of(self))

    def track_rows(self) -> Rows:
        return [list(row) for row in self._tracks.most_common() or [("(nothing)", 0)]]

    def line_rows(self) -> Rows:
        return [row[:-1] for line in self.regions.lines for row in self._rows(line.name)]

    def zone_rows(self) -> Rows:
        return [row for zone in self.regions.zones for row in self._rows(zone.name)]

    def _rows(self, name: str) -> Rows:
        """A row for each class, and one for all unless there is just one class."""
        passes = self._passes
        labels = sorted({label for its_name, label, _ in passes if its_name == name})
        rows = [(label, passes[name, label, "in"], passes[name, label, "out"]) for label in labels]
        if len(rows) != 1:
            rows.append((ALL, sum(row[1] for row in rows), sum(row[2] for row in rows)))
        return [[name, label, came, went, came - went] for label, came, went in rows]


def print_by_video(summaries: Mapping[Path, Summary]) -> None:
    """With their sums at the end. A video that gave no frame has no row."""
    named = [(str(path), summary) for path, summary in summaries.items() if summary.frames]
    if len(named) > 1:
        total = Summary(named[0][1].regions)
        for _, summary in named:
            total.include(summary)
        named.append((ALL, total))
    _print_tables(
        ["video"], lambda rows_of: [[name, *row] for name, one in named for row in rows_of(one)]
    )


def _print_tables(first: list[str], gather: Callable[[Callable[[Summary], Rows]], Rows]) -> None:
    """`first` are the titles of the columns that `gather` puts before each summary's own."""
    if tracks := gather(Summary.track_rows):
        common.print_table([*first, "class", ">tracks"], tracks)
    if lines := gather(Summary.line_rows):
        print()
        common.print_table([*first, "line", "class", ">in", ">out"], lines)
    if zones := gather(Summary.zone_rows):
        print()
        common.print_table([*first, "zone", "class", ">in", ">out", ">inside"], zones)
