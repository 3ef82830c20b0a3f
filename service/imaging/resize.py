"""A picture's way into the network's input, as the model's own framework has it."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from yoloserve.engines.conventions import Fit
from yoloserve.engines.model import Model

# Lines that are resized at a time. malloc keeps for each thread the most that it has ever used,
# and a whole picture in FP32 would leave 15 MiB with every lane of every model.
BAND = 64


class Placement(NamedTuple):
    """In pixels of the network's input: the rectangle that a picture is resized into, and the one
    that its boxes are measured against. Some frameworks round only the first."""

    left: int
    top: int
    width: int
    height: int
    origin_x: float
    origin_y: float
    span_x: float
    span_y: float


def placement(model: Model, width: int, height: int) -> Placement:
    """For a picture of that size. `Fit` in engines/conventions.py has a table of the ways."""
    return _placement(model.input.fit, model.width, model.height, width, height)


@lru_cache(1024)
def _placement(fit: Fit, outer_x: int, outer_y: int, width: int, height: int) -> Placement:
    scale = min(outer_x / width, outer_y / height)
    span_x, span_y = width * scale, height * scale
    if fit == "stretch":
        x, y = outer_x, outer_y
    elif fit == "darknet" and outer_x * height < outer_y * width:
        x, y = outer_x, max(2, height * outer_x // width)
    elif fit == "darknet":
        x, y = max(2, width * outer_y // height), outer_y
    elif fit in ("ultralytics", "yolov5"):
        x, y = max(1, round(span_x)), max(1, round(span_y))
    else:
        x, y = max(1, int(span_x)), max(1, int(span_y))
    if fit == "corner":
        return Placement(0, 0, x, y, 0, 0, span_x, span_y)
    left, top = (outer_x - x) // 2, (outer_y - y) // 2
    if fit == "ultralytics":
        return Placement(left, top, x, y, left, top, x, y)
    if fit in ("stretch", "darknet"):
        span_x, span_y = x, y
    origin = (outer_x - span_x) / 2, (outer_y - span_y) / 2
    return Placement(left, top, x, y, *origin, span_x, span_y)


def to_input(picture: np.ndarray, model: Model) -> np.ndarray:
    """Height x width x channels in 0..255 to the network's planes in 0..1."""
    left, top, width, height, *_ = placement(model, picture.shape[1], picture.shape[0])
    planes = np.full(model.input_shape, np.float32(model.input.padding) / 255, np.float32)
    window = planes[:, top : top + height, left : left + width]
    if model.input.sampling == "opencv":
        resized = cv2.resize(picture, (width, height)).reshape(height, width, -1)
        np.divide(resized.transpose(2, 0, 1), np.float32(255), out=window)
    else:
        _resize_as_darknet(picture, window)
    return planes


def _resize_as_darknet(picture: np.ndarray, window: np.ndarray) -> None:
    """Bilinear, corner to corner, in FP32, with no antialiasing."""
    _, height, width = window.shape
    picture, y = _samples(picture, 0, height)
    picture, x = _samples(picture, 1, width)
    for start in range(0, height, BAND):
        band = _interpolate(picture, x, y[start : start + BAND])
        np.divide(band.transpose(2, 0, 1), 255, out=window[:, start : start + BAND])


def _interpolate(picture: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    first, last = int(y[0]), int(y[-1]) + 1
    floats = picture[first : last + 1].astype(np.float32, order="C")
    xs, ys = np.meshgrid(x, y - np.float32(first))
    band = cv2.remap(floats, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return band.reshape(len(y), len(x), -1)


def _samples(picture: np.ndarray, axis: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where to sample along one axis. A large picture keeps only the lines that are sampled."""
    last = picture.shape[axis] - 1
    step = np.float32(last) / np.float32(max(1, count - 1))
    places = np.arange(count, dtype=np.float32) * step
    places[-1] = last
    if last < 2 * count:
        return picture, places
    # Not `places % 1`. glibc does that on the x87 unit, which gives a NaN if any library has left
    # its MMX registers in use on this thread, or on the one that started it.
    whole = np.floor(places)
    lines = np.minimum(whole.astype(np.intp)[:, None] + [0, 1], last).ravel()
    places = np.arange(0, 2 * count, 2, dtype=np.float32) + (places - whole)
    return picture[lines] if axis == 0 else picture.take(lines, axis), places
