"""Puts a picture's labelled objects into its pixels, in whichever process has detected in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .annotation import unpack

# For each of a dataset's class lists, from the labels' class numbers to a model's.
ClassMap = list[dict[int, int]]
Doubt = tuple[str, str]  # the arguments of `Remarks.warn`
OUTSIDE = 0.1  # a box that reaches this share of the picture beyond its edge is doubtful


class Labelled(NamedTuple):
    """A picture and its `Annotation`, in types that are quick to pickle."""

    file: str
    objects: bytes = b""
    class_list: int = 0
    size: tuple[float, float] | None = None
    in_fractions: bool = False


def place(
    picture: Labelled, size: tuple[int, int] | None, class_maps: Sequence[ClassMap]
) -> tuple[list[np.ndarray], Doubt | None]:
    """Its objects for each model. An unreadable picture has no `size`."""
    placed, doubt = unpack(picture.objects), None
    if size:
        placed["box"], doubt = _in_pixels(picture, placed["box"], *size)
    for_models = []
    for class_map in class_maps:
        objects, numbers = placed.copy(), class_map[picture.class_list]
        objects["class_id"] = [numbers[key] for key in placed["class_id"].tolist()]
        for_models.append(objects)
    return for_models, doubt


def _in_pixels(
    picture: Labelled, boxes: np.ndarray, width: int, height: int
) -> tuple[np.ndarray, Doubt | None]:
    sides = np.array([width, height] * 2)
    if picture.in_fractions:
        return boxes.clip(0, 1) * sides, None  # as detections are clipped
    if picture.size and picture.size != (width, height):
        stated_width, stated_height = picture.size
        sizes = f"{picture.file} is {width}x{height}, not {stated_width:g}x{stated_height:g}"
        if abs(stated_height * width / stated_width - height) <= 1:
            what = "pictures differ in size from their labels, so the boxes were scaled"
            return boxes * sides / (picture.size * 2), (what, sizes)
        cause = "in shape"
        if picture.size == (height, width):
            cause = "by a quarter turn, as when a tool ignores EXIF rotation"
        return boxes, (f"pictures differ from their labels {cause}, so AP may be too low", sizes)
    if (abs(boxes / sides - 0.5) > 0.5 + OUTSIDE).any():
        return boxes, ("boxes reach far outside their pictures, so AP may be too low", picture.file)
    return boxes, None
