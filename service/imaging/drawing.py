"""A picture with its boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..results import Box, Detection
from .jpeg import with_comment
from .pen import Colour, Pen, colour

MAX_SIDE = 8192  # a larger picture is scaled down
# In the metadata of each picture and video that we make, so that a later run may replace it.
CREATOR = "Made by yoloserve"


class Mark(NamedTuple):
    box: Box
    wordings: Sequence[str]  # of its label, the fullest first
    ink: Colour


def marks_of(detections: Sequence[Detection]) -> list[Mark]:
    return [
        Mark(one.box, (f"{one.label} {one.confidence:.2f}", one.label), colour(one.class_id))
        for one in detections
    ]


def draw_jpeg(picture: np.ndarray, detections: Sequence[Detection]) -> bytes:
    return to_jpeg(draw_marks(picture, marks_of(detections)))


def draw_marks(picture: np.ndarray, marks: Sequence[Mark]) -> np.ndarray:
    """On a copy of an RGB picture. The first mark lies on top, and its label is placed first."""
    height, width = picture.shape[:2]
    scale = min(1.0, MAX_SIDE / max(width, height))
    size = [max(1, round(side * scale)) for side in (width, height)]
    pen = Pen(drawn := cv2.resize(picture, size, interpolation=cv2.INTER_AREA), is_bgr=False)
    points = [point for b, _, _ in marks for point in ((b.x1, b.y1), (b.x2, b.y2))]
    boxes = np.sort(pen.place(points, (width, height)).reshape(-1, 2, 2), axis=1)
    placed = list(zip(boxes, marks, strict=True))
    for corners, mark in reversed(placed):
        pen.box(corners, mark.ink)
    for corners, mark in placed:
        pen.label(corners, mark.wordings, mark.ink)
    return drawn


def to_jpeg(picture: np.ndarray) -> bytes:
    """By OpenCV, as Pillow holds the interpreter's lock while it encodes."""
    bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    file = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
    return with_comment(file.tobytes(), CREATOR.encode())
