"""The lines and zones that objects are counted at, the masks, and how users write them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import cv2
import numpy as np

from ..errors import BadOption
from ..query import Query, class_numbers
from .keys import known_values

MAX_REGIONS, MAX_CORNERS, MAX_NAME, MAX_COORDINATE = 64, 256, 64, 1_000_000
POLYGON = "NAME=x1,y1,x2,y2,x3,y3,..."
FORMS = {"line": "NAME=x1,y1,x2,y2", "zone": POLYGON, "mask": POLYGON, "privacy mask": POLYGON}
SETTINGS_FORM = "Add :anchor=feet or :classes=person,car for settings of its own."
# A name may hold any sign, so the settings start only at a colon that follows numbers.
BEFORE_SETTINGS = re.compile(r"=[-+.\d\s]+,[-+.,\d\s]+(?=:)")

Anchor = Literal["centre", "feet"]  # the middle of a box, or of its lower side
ANCHORS: dict[str, Anchor] = {"centre": "centre", "center": "centre", "feet": "feet"}
Point = tuple[float, float]
# Texts as on the command line, or a mapping from each name to its numbers, its points, or a
# mapping of `points` and settings.
Given = str | Iterable[str] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Line:
    """Drawn from left to right, "in" is downwards. Drawn downwards, "in" is to the left."""

    name: str
    start: Point
    end: Point
    anchor: Anchor = "centre"
    classes: tuple[str | int, ...] = ()  # labels or numbers, as typed; none means all

    @property
    def points(self) -> tuple[Point, Point]:
        return self.start, self.end


@dataclass(frozen=True)
class Zone:
    name: str
    points: tuple[Point, ...]
    anchor: Anchor = "centre"
    classes: tuple[str | int, ...] = ()


@dataclass(frozen=True)
class Mask:
    name: str
    points: tuple[Point, ...]


@dataclass(frozen=True)
class Regions:
    lines: tuple[Line, ...] = ()
    zones: tuple[Zone, ...] = ()
    masks: tuple[Mask, ...] = ()  # nothing is detected in these
    privacy_masks: tuple[Mask, ...] = ()  # nor in these, which are blacked out too

    @property
    def every(self) -> tuple[Line | Zone | Mask, ...]:
        return *self.lines, *self.zones, *self.masks, *self.privacy_masks

    def scaled(self, across: float, down: float) -> "Regions":
        def moved(point: Point) -> Point:
            return point[0] * across, point[1] * down

        return Regions(
            tuple(replace(one, start=moved(one.start), end=moved(one.end)) for one in self.lines),
            tuple(replace(one, points=tuple(map(moved, one.points))) for one in self.zones),
            tuple(Mask(one.name, tuple(map(moved, one.points))) for one in self.masks),
            tuple(Mask(one.name, tuple(map(moved, one.points))) for one in self.privacy_masks),
        )


def parse_regions(
    lines: Given = None,
    zones: Given = None,
    masks: Given = None,
    privacy_masks: Given = None,
    anchor: str = "centre",
) -> Regions:
    """From `["door=384,0,384,576"]` or `{"door": [384, 0, 384, 576]}`. Raises BadOption.

    `anchor` is for the lines and zones that have none of their own.
    """
    named_lines, named_zones = _named("line", lines), _named("zone", zones)
    named_masks, named_private = _named("mask", masks), _named("privacy mask", privacy_masks)
    _check_names(named_lines + named_zones, "lines", "zones")
    _check_names(named_masks + named_private, "masks", "privacy masks")
    default = parse_anchor(anchor)
    return Regions(
        tuple(_line(name, given, default) for name, given in named_lines),
        tuple(_zone(name, given, default) for name, given in named_zones),
        tuple(_mask("mask", name, given) for name, given in named_masks),
        tuple(_mask("privacy mask", name, given) for name, given in named_private),
    )


def counted_classes(region: Line | Zone, labels: Sequence[str], query: Query) -> frozenset[int]:
    """Raises BadOption for a class that the model lacks, or that `query` leaves out."""
    its = f"the {type(region).__name__.lower()} {region.name!r}"
    try:
        numbers = class_numbers(region.classes, labels)
    except BadOption as error:
        raise BadOption(f"{its}: {error}") from None
    for number in numbers or ():
        if query.classes is not None and number not in query.classes:
            raise BadOption(
                f"{its} counts {labels[number]!r}, which is never detected, as `classes` leaves "
                "it out. Add it there"
            )
    return frozenset(numbers or range(len(labels)))


def _named(kind: str, given: Given) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        pairs = [(str(name).strip(), value) for name, value in given.items()]
    else:
        texts = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        pairs = [_split(kind, str(text)) for text in texts if text is not None]
    for name, _ in pairs:
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise BadOption(
                f"the {kind} {name[:60]!r} needs a name of 1 to {MAX_NAME} printable characters; "
                f"write {FORMS[kind]}"
            )
    return pairs


def _split(kind: str, text: str) -> tuple[str, Any]:
    """`door=1,2,3,4:anchor=feet` gives the name, and a mapping like the cameras file's."""
    end = match.end() if (match := BEFORE_SETTINGS.search(text)) else len(text)
    shape, settings = text[:end], text[end:]
    name, equals, numbers = shape.rpartition("=")
    if not equals:
        raise BadOption(f"the {kind} {text[:60]!r} has no name; write {FORMS[kind]}")
    values = {"points": numbers}
    for setting in filter(str.strip, settings.split(":")):
        key, equals, value = setting.partition("=")
        if not equals or key in values:
            raise BadOption(
                f"the {kind} {name[:60]!r} has {setting[:60]!r}; write each setting once, as in "
                ":anchor=feet:classes=person,car"
            )
        values[key] = value
    return name.strip(), values


def _check_names(pairs: list[tuple[str, Any]], *kinds: str) -> None:
    names = [name for name, _ in pairs]
    if len(names) > MAX_REGIONS:
        raise BadOption(f"there are {len(names)} {' and '.join(kinds)}; the limit is {MAX_REGIONS}")
    for name in names:
        if names.count(name) > 1:
            raise BadOption(f"two {' or '.join(kinds)} are called {name!r}; give each its own name")


def _line(name: str, given: Any, anchor: Anchor) -> Line:
    points, settings = _parts("line", name, given, "anchor", "classes")
    if len(points) != 2 or points[0] == points[1]:
        raise BadOption(f"the line {name!r} needs two different points; write {FORMS['line']}")
    return Line(name, points[0], points[1], **{"anchor": anchor, **settings})


def _zone(name: str, given: Any, anchor: Anchor) -> Zone:
    points, settings = _parts("zone", name, given, "anchor", "classes")
    return Zone(name, _polygon("zone", name, points), **{"anchor": anchor, **settings})


def _mask(kind: str, name: str, given: Any) -> Mask:
    points, _ = _parts(kind, name, given)
    return Mask(name, _polygon(kind, name, points))


def _parts(kind: str, name: str, given: Any, *known: str) -> tuple[list[Point], dict[str, Any]]:
    """Its points, and those of the `known` settings that it has."""
    readers = {"anchor": parse_anchor, "classes": parse_classes}
    try:
        pairs = given.items() if isinstance(given, Mapping) else [("points", given)]
        values = known_values(pairs, ["points", *known])
        if (numbers := values.pop("points", None)) is None:
            raise BadOption("it has no points")
        settings = {key: readers[key](value) for key, value in values.items()}
    except BadOption as error:
        raise BadOption(f"the {kind} {name!r}: {error}") from None
    return _points(kind, name, numbers), settings


def parse_anchor(given: Any) -> Anchor:
    if anchor := ANCHORS.get(str(given).strip().lower()):
        return anchor
    raise BadOption(f"anchor is {str(given)[:60]!r}; it must be feet or centre")


def parse_classes(given: Any) -> tuple[str | int, ...]:
    if isinstance(given, Mapping):
        raise BadOption("classes must be a list, such as [person, car]")
    if isinstance(given, str):
        given = given.split(",")
    items = given if isinstance(given, Iterable) else [given]
    return tuple(item if isinstance(item, int) else str(item).strip() for item in items)


def _points(kind: str, name: str, given: Any) -> list[Point]:
    try:
        numbers = np.array(given.split(",") if isinstance(given, str) else given, float)
        # Several rows are points, so a longer one is not cut up to make more.
        has_rows = numbers.ndim > 1 and len(numbers) > 1
        points = numbers.reshape(len(numbers) if has_rows else -1, 2)
    except (ValueError, TypeError, OverflowError):
        raise BadOption(
            f"the {kind} {name!r} is {str(given)[:60]!r}, which is not pairs of numbers; write "
            f"{FORMS[kind]}, in pixels"
        ) from None
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise BadOption(f"the {kind} {name!r} has a number that is no place in a picture")
    if len(points) and np.ptp(points, axis=0).max() > 0 and np.abs(points).max() < 2:
        raise BadOption(f"the {kind} {name!r} lies within one pixel; give pixels, not fractions")
    return [(x, y) for x, y in points.tolist()]


def _polygon(kind: str, name: str, points: list[Point]) -> tuple[Point, ...]:
    its = f"the {kind} {name!r}"
    if not 3 <= len(points) <= MAX_CORNERS:
        raise BadOption(
            f"{its} has {len(points)} corners, and needs 3 to {MAX_CORNERS}; write {POLYGON}. "
            "A rectangle needs all four"
        )
    corners = np.array(points)
    if min(cv2.minAreaRect(corners.astype(np.float32))[1]) < 1:
        raise BadOption(f"{its} has no area: its corners lie on one line")
    if sides := _crossing_sides(corners):
        first, second = (
            "from {:g},{:g} to {:g},{:g}".format(*points[side], *points[(side + 1) % len(points)])
            for side in sides
        )
        raise BadOption(
            f"{its} has sides that cross: those {first} and {second}. Give its corners in the "
            "order in which you would walk round it"
        )
    if not _has_inside(corners):
        raise BadOption(f"{its} has no area: its sides go over each other. Give each corner once")
    return tuple(points)


def _crossing_sides(corners: np.ndarray) -> list[int]:
    """The first corners of two sides that cross, if any do. Sides may touch."""
    along = np.roll(corners, -1, axis=0) - corners
    to_corner = corners - corners[:, None]
    # Which hand of each side each corner is on.
    hand = np.sign(along[:, :1] * to_corner[..., 1] - along[:, 1:] * to_corner[..., 0])
    straddles = hand * np.roll(hand, -1, axis=1) < 0
    return np.argwhere(straddles & straddles.T)[:1].ravel().tolist()


def _has_inside(corners: np.ndarray) -> bool:
    """A side that is drawn twice bounds nothing, as when a list of corners is pasted twice."""
    sides: set[frozenset[Point]] = set()
    for start, end in zip(corners.tolist(), np.roll(corners, -1, axis=0).tolist(), strict=True):
        if start != end:
            sides ^= {frozenset([tuple(start), tuple(end)])}
    return bool(sides)
