"""What every format is read into."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from .remarks import BadLabel

Corners = tuple[float, float, float, float]  # x1, y1, x2, y2


class Object(NamedTuple):
    class_id: int
    box: Corners
    crowd: bool = False  # COCO: any number of detections may lie inside it, and none counts
    difficult: bool = False  # Pascal VOC: it need not be found, and finding it does not count


OBJECT = np.dtype([("class_id", "i4"), ("box", "f8", 4), ("crowd", "?"), ("difficult", "?")])


@dataclass(eq=False)
class ClassList:
    """The classes that labels refer to, by number.

    `numbering` says what those numbers mean apart from the names. With `yolo` they are class
    numbers, and `names` is empty if no list was found. With `ids` only their order has a meaning.
    With `results` they are the category ids of `detect --save-coco`.
    """

    source: Path
    numbering: Literal["yolo", "ids", "results", "none"]
    names: dict[int, str] = field(default_factory=dict)
    has_parent: bool = False  # the first is an unused heading, as in Roboflow's COCO files
    _numbers: dict[str, int] = field(default_factory=dict)

    def number_for(self, name: str | None) -> int:
        """For a format in which each object has its class's name."""
        if not (name := (name or "").strip()):
            raise BadLabel("the object has no class name")
        number = self._numbers.setdefault(name, len(self._numbers))
        self.names[number] = name
        return number


@dataclass(slots=True)
class Annotation:
    """One picture's labels."""

    picture: str  # as the labels name it
    classes: ClassList
    objects: np.ndarray  # of OBJECT
    size: tuple[float, float] | None = None  # of the picture, if the labels state it
    in_fractions: bool = False  # of the picture's size, and not in pixels


def pack(objects: Iterable[Object]) -> np.ndarray:
    return np.array(list(objects), OBJECT)


def unpack(data: bytes) -> np.ndarray:
    """From `tobytes`, which passes between processes ten times as fast as an array does."""
    return np.frombuffer(bytearray(data), OBJECT)


def is_counted(objects: np.ndarray) -> np.ndarray:
    return ~(objects["crowd"] | objects["difficult"])


def number(text: str | None, name: str) -> float:
    """A field of its own, in which a comma can only be a decimal one."""
    if text is None:
        raise BadLabel(f"there is no {name}")
    try:
        if math.isfinite(value := float(text.replace(",", "."))):
            return value
    except ValueError:
        pass
    raise BadLabel(f"the {name} is {text[:40]!r}, which is not a number")


def stated_size(width: float | None, height: float | None) -> tuple[float, float] | None:
    """Tools write 0 or nothing where they could not open the picture."""
    return (width, height) if width and height and min(width, height) > 0 else None


def box_of_size(left: float, top: float, width: float, height: float) -> Corners:
    if width < 0 or height < 0:
        name, side = ("width", width) if width < 0 else ("height", height)
        raise BadLabel(f"the {name} is {side:g}; it must not be negative")
    return left, top, left + width, top + height


def box_of_centre(x: float, y: float, width: float, height: float) -> Corners:
    return box_of_size(x - width / 2, y - height / 2, width, height)


def box_of_corners(x1: float, y1: float, x2: float, y2: float) -> Corners:
    return box_of_size(x1, y1, x2 - x1, y2 - y1)


def box_around(points: Sequence[float]) -> Corners:
    """Of x, y, x, y and so on."""
    if len(points) < 4 or len(points) % 2:
        raise BadLabel(f"the polygon has {len(points)} numbers, which are not pairs of x and y")
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def box_around_turned(
    box: Corners, degrees: float, pivot: tuple[float, float] | None = None
) -> Corners:
    """Of a box that is turned clockwise about `pivot`, or else about its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    centre = complex(*pivot) if pivot else complex(x1 + x2, y1 + y2) / 2
    turn = np.exp(1j * math.radians(degrees))
    corners = [(complex(x, y) - centre) * turn + centre for x in (x1, x2) for y in (y1, y2)]
    return box_around([value for corner in corners for value in (corner.real, corner.imag)])
