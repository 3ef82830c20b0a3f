"""Counts tracks at lines and in zones, each by one point: its centre, or its feet.

A detected box trembles, and its track may overshoot a sudden stop. So an object has crossed a line,
or left a zone, only once that point of both is a margin beyond it. Someone who lingers there
counts once, and someone who is first seen on a line has not crossed it.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from .frames import Counts, Event
from .regions import Anchor, Line, Point, Zone
from .track import Track

MARGIN, LEAST_MARGIN = 0.2, 3.0  # as a share of the box's shorter side, and in pixels


# A track that was seen in this frame, the point that counts as tracked and as detected, its margin,
# and whether this sighting is sure enough to count by.
Sighting = tuple[Track, Point, Point, float, bool]


def sightings(tracks: Sequence[Track], anchor: Anchor, height: int) -> list[Sighting]:
    """Feet that the picture's bottom cuts off stand in its last row, where a zone can hold them."""
    seen = []
    for track in tracks:
        x, y, (x1, y1, x2, y2) = track.motion.x, track.motion.y, track.box
        if anchor == "feet":
            tracked, detected = min(y.place + y.length / 2, height - 1), min(y2, height - 1)
        else:
            tracked, detected = y.place, (y1 + y2) / 2
        margin = max(LEAST_MARGIN, MARGIN * min(x.length, y.length))
        may_count = track.id is not None and not (track.is_weak or track.motion.has_leapt)
        seen.append((track, (x.place, tracked), ((x1 + x2) / 2, detected), margin, may_count))
    return seen


@dataclass(slots=True)
class _Passage:
    """One track's place against one line."""

    side: float  # that it was last clearly on: positive is "in", and 0 is neither so far
    across: float  # its distance from the line, with the same sign
    point: Point
    went_through: bool = False  # it last changed sides between the ends, and not round one


class LineCounter:
    """`classes` are those that it counts. `counts` and `by_class` carry on from earlier ones."""

    def __init__(
        self,
        line: Line,
        labels: Sequence[str],
        classes: Collection[int],
        counts: Mapping[str, int],
        by_class: Counts,
    ) -> None:
        self.region, self._labels = line, labels
        self.counts = {way: counts.get(way, 0) for way in ("in", "out")}
        self.by_class = {label: dict(own) for label, own in by_class.items() if "in" in own}
        self._passages: dict[Track, _Passage] = {}
        self.change(line, classes)

    def change(self, line: Line, classes: Collection[int]) -> None:
        """Its totals carry on. Whoever a line is moved past has not crossed it."""
        if (line.points, line.anchor) != (self.region.points, self.region.anchor):
            self._passages.clear()
        self.region, self._classes = line, classes
        (x1, y1), (x2, y2) = line.points
        length = math.hypot(x2 - x1, y2 - y1)
        # A point's distance from the line is a x + b y + c.
        self._equation = (y1 - y2) / length, (x2 - x1) / length, (x1 * y2 - x2 * y1) / length

    def update(self, seen: Sequence[Sighting], ended: Sequence[Track]) -> list[Event]:
        for track in ended:
            self._passages.pop(track, None)
        events = []
        a, b, c = self._equation
        for track, point, (x, y), margin, may_count in seen:
            across = a * point[0] + b * point[1] + c
            passage = self._passages.get(track)
            if passage is None:
                passage = self._passages[track] = _Passage(0, across, point)
            if (across > 0) != (passage.across > 0):
                share = passage.across / (passage.across - across)
                passage.went_through = self._is_between_ends(passage.point, point, share)
            passage.across, passage.point = across, point
            if not passage.side and abs(across) >= margin:
                passage.side = across
            if across * passage.side >= 0 or not may_count:
                continue
            if min(abs(across), (a * x + b * y + c) * math.copysign(1, across)) >= margin:
                passage.side = across
                if passage.went_through and track.class_id in self._classes:
                    events.append(self._count(track, "in" if across > 0 else "out"))
        return events

    def _is_between_ends(self, before: Point, after: Point, share: float) -> bool:
        """Whether the point is, that lies `share` of the way from `before` to `after`."""
        (x1, y1), (x2, y2) = self.region.points
        x, y = (old + share * (new - old) for old, new in zip(before, after, strict=True))
        return 0 <= (x2 - x1) * (x - x1) + (y2 - y1) * (y - y1) <= (x2 - x1) ** 2 + (y2 - y1) ** 2

    def _count(self, track: Track, direction: Literal["in", "out"]) -> Event:
        assert track.id is not None
        label = self._labels[track.class_id]
        self.counts[direction] += 1
        self.by_class.setdefault(label, {"in": 0, "out": 0})[direction] += 1
        return Event("cross", self.region.name, direction, track.id, label)


class ZoneCounter:
    """A track that is hidden for a while stays inside. One that ends there leaves."""

    def __init__(self, zone: Zone, labels: Sequence[str], classes: Collection[int]) -> None:
        self._labels = labels
        self.counts = {"inside": 0}
        self.by_class: Counts = {}
        self._inside: dict[Track, tuple[Event, float]] = {}  # with its entry, and the time of that
        self.change(zone, classes)

    def change(self, zone: Zone, classes: Collection[int]) -> list[Event]:
        """Gives the exits of the classes that it counts no more. Other stays go on, until their
        tracks are seen outside."""
        self.region, self._classes = zone, classes
        self._outline = np.array(zone.points, np.float32)
        self._bounds = [*self._outline.min(axis=0).tolist(), *self._outline.max(axis=0).tolist()]
        counted = {self._labels[number] for number in classes}
        left = [track for track, (entry, _) in self._inside.items() if entry.label not in counted]
        return list(map(self._leave, left))

    def update(self, seen: Sequence[Sighting], ended: Sequence[Track]) -> list[Event]:
        events = [self._leave(track) for track in ended if track in self._inside]
        for track, tracked, detected, margin, may_count in seen:
            if not may_count:
                continue
            if track in self._inside:
                if self._is_out(tracked, margin) and self._is_out(detected, margin):
                    events.append(self._leave(track))
            elif self._holds(tracked) and self._holds(detected) and track.class_id in self._classes:
                events.append(self._enter(track))
        return events

    def stays(self) -> list[tuple[Event, float]]:
        """The entry of each track that is inside, and the seconds until it was last seen."""
        inside = self._inside.items()
        return [(entry, round(track.seen - since, 3)) for track, (entry, since) in inside]

    def _holds(self, point: Point) -> bool:
        left, top, right, bottom = self._bounds
        is_near = left <= point[0] <= right and top <= point[1] <= bottom
        return is_near and cv2.pointPolygonTest(self._outline, point, False) >= 0

    def _is_out(self, point: Point, margin: float) -> bool:
        return cv2.pointPolygonTest(self._outline, point, True) < -margin

    def _enter(self, track: Track) -> Event:
        assert track.id is not None
        entry = Event("enter", self.region.name, "in", track.id, self._labels[track.class_id])
        self._inside[track] = entry, track.seen
        self._add(entry.label, 1)
        return entry

    def _leave(self, track: Track) -> Event:
        entry, since = self._inside.pop(track)
        self._add(entry.label, -1)
        seconds = round(track.seen - since, 3)
        return Event("exit", entry.name, "out", entry.track_id, entry.label, seconds)

    def _add(self, label: str, change: int) -> None:
        self.counts["inside"] += change
        self.by_class.setdefault(label, {"inside": 0})["inside"] += change
