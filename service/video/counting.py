"""Counts tracks at lines and in zones, by their centres.

A detected box trembles. So a centre has crossed a line, or left a zone, only once it is a margin
beyond it, and someone who lingers there counts once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from .frames import Event
from .regions import Line, Zone
from .tracker import Step, Track

MARGIN, LEAST_MARGIN = 0.15, 3.0  # as a share of the box's shorter side, and in pixels


@dataclass(slots=True)
class _Passage:
    """One track's place against one line."""

    side: float  # that it was last counted on, or began on: positive is "in"
    across: float  # its distance from the line, with the same sign
    along: float  # from 0 at the line's start to 1 at its end
    went_through: bool = False  # it last changed sides between the ends, and not round one


class LineCounter:
    def __init__(self, line: Line, labels: Sequence[str]) -> None:
        self.name = line.name
        self.counts = {"in": 0, "out": 0}
        self._line, self._labels = line, labels
        self._passages: dict[Track, _Passage] = {}

    def update(self, step: Step) -> list[Event]:
        for track in step.ended:
            self._passages.pop(track, None)
        events = []
        for track in step.seen:
            passage = self._follow(track)
            has_changed_sides = passage.across * passage.side < 0
            if track.id is None or not has_changed_sides or abs(passage.across) < _margin(track):
                continue
            passage.side = passage.across
            if passage.went_through:
                direction: Literal["in", "out"] = "in" if passage.side > 0 else "out"
                self.counts[direction] += 1
                label = self._labels[track.class_id]
                events.append(Event("cross", self.name, direction, track.id, label))
        return events

    def _follow(self, track: Track) -> _Passage:
        (x1, y1), (x2, y2), (x, y) = self._line.start, self._line.end, _centre(track)
        length = math.hypot(x2 - x1, y2 - y1)
        across = ((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)) / length
        along = ((x2 - x1) * (x - x1) + (y2 - y1) * (y - y1)) / length / length
        passage = self._passages.get(track)
        if passage is None:
            passage = self._passages[track] = _Passage(across, across, along)
        if (across > 0) != (passage.across > 0):
            share = passage.across / (passage.across - across)
            passage.went_through = 0 <= passage.along + share * (along - passage.along) <= 1
        passage.side, passage.across, passage.along = passage.side or across, across, along
        return passage


class ZoneCounter:
    """A track that is hidden for a moment stays inside. One that ends there leaves."""

    def __init__(self, zone: Zone, labels: Sequence[str]) -> None:
        self.name = zone.name
        self.counts = {"inside": 0}
        self._outline, self._labels = np.array(zone.points, np.float32), labels
        self._inside: dict[Track, Event] = {}  # with the event of its entry

    def update(self, step: Step) -> list[Event]:
        events = [self._leave(track) for track in step.ended if track in self._inside]
        for track in step.seen:
            if track.id is None:
                continue
            depth = cv2.pointPolygonTest(self._outline, _centre(track), measureDist=True)
            if track not in self._inside and depth >= 0:
                label = self._labels[track.class_id]
                self._inside[track] = Event("enter", self.name, "in", track.id, label)
                events.append(self._inside[track])
            elif track in self._inside and depth < -_margin(track):
                events.append(self._leave(track))
        self.counts["inside"] = len(self._inside)
        return events

    def _leave(self, track: Track) -> Event:
        entry = self._inside.pop(track)
        return Event("exit", self.name, "out", entry.track_id, entry.label)


def _centre(track: Track) -> tuple[float, float]:
    x1, y1, x2, y2 = track.box
    return (x1 + x2) / 2, (y1 + y2) / 2


def _margin(track: Track) -> float:
    return max(LEAST_MARGIN, MARGIN * min(track.motion.width, track.motion.height))
