"""CVAT's own `annotations.xml`, for images and for video."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from .annotation import (
    Annotation,
    ClassList,
    Corners,
    Object,
    box_around,
    box_around_turned,
    box_of_corners,
    box_of_size,
    number,
    pack,
    stated_size,
)
from .remarks import BadLabel, Remarks
from .voc import read_xml

Shape = tuple[str | None, Element]  # with its label


def read_cvat(path: Path, remarks: Remarks) -> list[Annotation]:
    root = read_xml(path)
    if root.tag != "annotations":
        raise BadLabel(
            "it is not CVAT's XML. For Pascal VOC files, give --annotations their folder"
        )
    classes = ClassList(path, "ids")
    for label in root.iterfind("meta/*/labels/label"):
        classes.number_for(label.findtext("name"))

    def annotation(name: str, shapes: Iterable[Shape], size: tuple | None) -> Annotation:
        objects = []
        for label, shape in shapes:
            with remarks.reading(place := f"{path}, a {shape.tag} of {name}"):
                if box := _box(shape):
                    objects.append(Object(classes.number_for(label), box))
                elif shape.tag != "tag":
                    remarks.warn("shapes that have no box are left out", place)
        return Annotation(name, classes, pack(objects), size)

    annotations = [annotation(name, shapes, None) for name, shapes in _frames(root)]
    for image in root.iterfind("image"):
        size = stated_size(*(number(image.get(key, "0"), key) for key in ("width", "height")))
        shapes = ((shape.get("label"), shape) for shape in image)
        annotations.append(annotation(image.get("name", ""), shapes, size))
    return annotations


def _frames(root: Element) -> Iterator[tuple[str, list[Shape]]]:
    """The frames that tracks pass through, by the names that CVAT saves them under."""
    frames: dict[int, list[Shape]] = {}
    for track in root.iterfind("track"):
        for shape in track:
            shapes = frames.setdefault(int(number(shape.get("frame"), "frame")), [])
            if shape.get("outside") != "1":
                shapes.append((track.get("label"), shape))
    return ((f"frame_{frame:06d}", frames[frame]) for frame in sorted(frames))


def _box(shape: Element) -> Corners | None:
    def values(*keys: str) -> list[float]:
        return [number(shape.get(key), key) for key in keys]

    degrees = number(shape.get("rotation", "0"), "rotation")
    if shape.tag == "box":
        return box_around_turned(box_of_corners(*values("xtl", "ytl", "xbr", "ybr")), degrees)
    if shape.tag == "polygon":
        points = shape.get("points", "").replace(";", ",").split(",")
        return box_around([number(value, "point") for value in points])
    if shape.tag == "mask":
        return box_of_size(*values("left", "top", "width", "height"))
    if shape.tag == "ellipse":
        x, y, across, down = values("cx", "cy", "rx", "ry")
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        across, down = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
        return x - across, y - down, x + across, y + down
    return None
