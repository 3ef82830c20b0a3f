"""Tracks boxes that were detected earlier, and works out from labels what it should count."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import cv2
import numpy as np

from yoloserve.service.query import Query
from yoloserve.service.results import Detections, ImageResult
from yoloserve.service.video.regions import parse_regions
from yoloserve.service.video.scene import Scene

Rows = list[list[float]]  # of one frame: a score or an id, and then x1, y1, x2, y2
Shapes = Mapping[str, tuple[int, ...]]  # the numbers of each line or zone
Crossings = Counter[tuple[str, str]]  # by line and direction


@dataclass
class Tracked:
    tracks: list[Rows] = field(default_factory=list)
    crossings: Crossings = field(default_factory=Counter)
    stays: list[float] = field(default_factory=list)  # seconds from each `enter` to its `exit`


def grid(ys: Iterable[int], xs: Iterable[int], width: int, height: int) -> Shapes:
    across = {f"y={y}": (0, y, width, y) for y in ys}
    return across | {f"x={x}": (x, 0, x, height) for x in xs}


def track(
    frames: list[Rows],
    rate: float,
    size: tuple[int, int],
    lines: Shapes,
    zones: Shapes | None = None,
) -> Tracked:
    scene, tracked, entered = Scene(["object"], Query(), parse_regions(lines, zones)), Tracked(), {}
    for index, rows in enumerate(frames):
        table = np.array(rows, np.float32).reshape(-1, 5)
        found = Detections(np.zeros(len(table), int), table[:, 0], table[:, 1:])
        result = scene.update(ImageResult(*size, found, {}), index / rate)
        tracked.tracks.append(
            [[d.track_id, *vars(d.box).values()] for d in result.detections if d.track_id]
        )
        for event in result.events:
            if event.kind == "cross":
                tracked.crossings[event.name, event.direction] += 1
            elif event.kind == "enter":
                entered[event.name, event.track_id] = result.time
            else:
                tracked.stays.append(result.time - entered.pop((event.name, event.track_id)))
    tracked.stays += [result.time - time for time in entered.values()]
    return tracked


def crossings(labels: list[Rows], lines: Shapes) -> Crossings:
    """Of the labels' centres. The lines must reach across the picture."""
    counts: Crossings = Counter()
    for name, (x1, y1, x2, y2) in lines.items():
        sides: dict[float, float] = {}
        for _, number, x, y, margin in _centres(labels):
            across = ((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)) / math.hypot(x2 - x1, y2 - y1)
            if abs(across) >= margin:
                if across * sides.get(number, 0) < 0:
                    counts[name, "in" if across > 0 else "out"] += 1
                sides[number] = across
    return counts


def stays(labels: list[Rows], rate: float, zones: Shapes) -> list[float]:
    """The seconds of each visit of a label's centre to a zone."""
    frames = []
    for numbers in zones.values():
        outline = np.array(numbers, np.float32).reshape(-1, 2)
        entered: dict[float, int] = {}
        last: dict[float, int] = {}
        for index, number, x, y, margin in _centres(labels):
            depth, last[number] = cv2.pointPolygonTest(outline, (x, y), measureDist=True), index
            if depth >= 0:
                entered.setdefault(number, index)
            elif number in entered and depth < -margin:
                frames.append(index - entered.pop(number))
        frames += [last[number] - index for number, index in entered.items()]
    return [count / rate for count in frames]


def count_error(counted: Crossings, right: Crossings) -> int:
    """Too many at one line does not make up for too few at another."""
    return (counted - right).total() + (right - counted).total()


def _centres(labels: list[Rows]) -> Iterator[tuple[int, float, float, float, float]]:
    """With the frame's index, the id, and a margin: the labels tremble less than detections do."""
    for index, rows in enumerate(labels):
        for number, x1, y1, x2, y2 in rows:
            margin = max(3, 0.15 * min(x2 - x1, y2 - y1))
            yield index, number, (x1 + x2) / 2, (y1 + y2) / 2, margin
