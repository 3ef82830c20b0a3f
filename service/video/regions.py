"""The lines and zones that objects are counted at, and how users write them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ..errors import BadOption

MAX_REGIONS, MAX_CORNERS, MAX_NAME, MAX_COORDINATE = 64, 256, 64, 1_000_000
FORMS = {"line": "NAME=x1,y1,x2,y2", "zone": "NAME=x1,y1,x2,y2,x3,y3,..."}

Point = tuple[float, float]
# Texts as on the command line, or a mapping from each name to its numbers or its points.
Given = str | Iterable[str] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Line:
    """Drawn from left to right, "in" is downwards. Drawn downwards, "in" is to the left."""

    name: str
    start: Point
    end: Point

    @property
    def points(self) -> tuple[Point, Point]:
        return self.start, self.end


@dataclass(frozen=True)
class Zone:
    name: str
    points: tuple[Point, ...]


@dataclass(frozen=True)
class Regions:
    lines: tuple[Line, ...] = ()
    zones: tuple[Zone, ...] = ()


def parse_regions(lines: Given = None, zones: Given = None) -> Regions:
    """From `["door=384,0,384,576"]` or `{"door": [384, 0, 384, 576]}`. Raises BadOption."""
    named_lines, named_zones = _named("line", lines), _named("zone", zones)
    names = [name for name, _ in named_lines + named_zones]
    if len(names) > MAX_REGIONS:
        raise BadOption(f"there are {len(names)} lines and zones; the limit is {MAX_REGIONS}")
    for name in names:
        if names.count(name) > 1:
            raise BadOption(f"two lines or zones are called {name!r}; give each its own name")
    return Regions(
        tuple(_line(name, _points("line", name, given)) for name, given in named_lines),
        tuple(_zone(name, _points("zone", name, given)) for name, given in named_zones),
    )


def _named(kind: str, given: Given) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        pairs = [(str(name).strip(), numbers) for name, numbers in given.items()]
    else:
        pairs = []
        for text in (
            given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        ):
            if text is None:
                continue
            name, equals, numbers = str(text).rpartition("=")
            if not equals:
                raise BadOption(f"the {kind} {str(text)[:60]!r} has no name; write {FORMS[kind]}")
            pairs.append((name.strip(), numbers))
    for name, _ in pairs:
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise BadOption(
                f"the {kind} {name[:60]!r} needs a name of 1 to {MAX_NAME} printable characters; "
                f"write {FORMS[kind]}"
            )
    return pairs


def _points(kind: str, name: str, given: Any) -> list[Point]:
    try:
        numbers = np.array(given.split(",") if isinstance(given, str) else given, float).ravel()
        points = numbers.reshape(-1, 2)
    except (ValueError, TypeError, OverflowError):
        raise BadOption(
            f"the {kind} {name!r} is {str(given)[:60]!r}, which is not pairs of numbers; write "
            f"{FORMS[kind]}, in pixels"
        ) from None
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise BadOption(f"the {kind} {name!r} has a number that is no place in a picture")
    if len(points) and ((points >= 0) & (points <= 1)).all():
        raise BadOption(f"the {kind} {name!r} lies within one pixel; give pixels, not fractions")
    return [(x, y) for x, y in points.tolist()]


def _line(name: str, points: list[Point]) -> Line:
    if len(points) != 2 or points[0] == points[1]:
        raise BadOption(f"the line {name!r} needs two different points; write {FORMS['line']}")
    return Line(name, points[0], points[1])


def _zone(name: str, points: list[Point]) -> Zone:
    if not 3 <= len(points) <= MAX_CORNERS:
        raise BadOption(
            f"the zone {name!r} has {len(points)} corners, and needs 3 to {MAX_CORNERS}; write "
            f"{FORMS['zone']}"
        )
    if cv2.contourArea(cv2.convexHull(np.array(points, np.float32))) == 0:
        raise BadOption(f"the zone {name!r} has no area: its corners lie on one line")
    return Zone(name, tuple(points))
