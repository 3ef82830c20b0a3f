import colorsys
import io
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..results import Box, Detection

MAX_SIDE = 8192  # a larger picture is scaled down
# In the metadata of each picture and video that we make, so that a later run may replace it.
CREATOR = "Made by yoloserve"


class Mark(NamedTuple):
    box: Box
    caption: str
    ink: tuple[int, ...]


def colour(class_id: int) -> tuple[int, ...]:
    """Steps of the golden angle keep neighbouring classes apart. The web page uses the same."""
    return tuple(round(255 * c) for c in colorsys.hls_to_rgb(class_id * 0.382 % 1, 0.6, 0.9))


def draw_jpeg(picture: np.ndarray, detections: Sequence[Detection]) -> bytes:
    """An RGB picture with its boxes."""
    marks = [Mark(d.box, f"{d.label} {d.confidence:.2f}", colour(d.class_id)) for d in detections]
    return draw_marks(picture, marks)


def draw_marks(picture: np.ndarray, marks: Sequence[Mark]) -> bytes:
    """As a JPEG. The first mark lies on top."""
    scale = min(1.0, MAX_SIDE / max(picture.shape))
    if scale < 1:
        size = [max(1, round(side * scale)) for side in picture.shape[1::-1]]
        picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    image = Image.fromarray(picture)
    pen, line = ImageDraw.Draw(image), max(2, max(image.size) // 400)
    font = ImageFont.load_default(7 * line)
    for box, caption, ink in reversed(marks):
        x1, x2 = sorted((box.x1 * scale, box.x2 * scale))
        y1, y2 = sorted((box.y1 * scale, box.y2 * scale))
        pen.rectangle((x1, y1, x2, y2), outline=ink, width=line)
        top = max(0, y1 - 9 * line)
        width = pen.textlength(caption, font) + 2 * line
        left = max(0, min(x1, image.width - width))
        pen.rectangle((left, top, left + width, top + 9 * line), fill=ink)
        pen.text((left + line, top), caption, "black", font)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90, comment=CREATOR)
    return file.getvalue()
