"""The tables that `track` ends with."""

from collections import Counter, defaultdict

from ..video.frames import FrameResult
from ..video.regions import Regions
from . import common


class Summary:
    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        self._frames = self._last_id = 0
        self._tracks = Counter[str]()  # by their label when they were confirmed
        self._passes: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)

    def add(self, result: FrameResult) -> None:
        self._frames += 1
        new = {
            found.track_id: found.label
            for found in reversed(result.detections)
            if found.track_id and found.track_id > self._last_id  # ids are given in order
        }
        self._tracks.update(new.values())
        self._last_id = max(new, default=self._last_id)
        for event in result.events:
            self._passes[event.name][event.label, event.direction] += 1

    def print(self) -> None:
        if not self._frames:
            return
        tracks = self._tracks.most_common() or [("(nothing)", 0)]
        common.print_table(["class", ">tracks"], tracks)
        if lines := [row[:-1] for line in self._regions.lines for row in self._rows(line.name)]:
            print()
            common.print_table(["line", "class", ">in", ">out"], lines)
        if zones := [row for zone in self._regions.zones for row in self._rows(zone.name)]:
            print()
            common.print_table(["zone", "class", ">in", ">out", ">inside"], zones)

    def _rows(self, name: str) -> list[list[object]]:
        """A row for each class, and one for all unless there is just one class."""
        passes = self._passes[name]
        labels = sorted({label for label, _ in passes})
        rows = [(label, passes[label, "in"], passes[label, "out"]) for label in labels]
        if len(rows) != 1:
            rows.append(("(all)", sum(row[1] for row in rows), sum(row[2] for row in rows)))
        return [[name, label, came, went, came - went] for label, came, went in rows]
