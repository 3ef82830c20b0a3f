"""Darknet's resize: bilinear, corner to corner, in FP32, with no antialiasing."""

import cv2
import numpy as np

from yoloserve.engines.model import Model

# Lines that are resized at a time. malloc keeps for each thread the most that it has ever used,
# and a whole picture in FP32 would leave 15 MiB with every lane of every model.
BAND = 64


def inner_size(model: Model, width: int, height: int) -> tuple[int, int]:
    """The width and height that a picture takes up in the network's input."""
    if not model.input.is_letterbox:
        return model.width, model.height
    if model.width * height < model.height * width:
        return model.width, max(2, height * model.width // width)
    return max(2, width * model.height // height), model.height


def to_input(picture: np.ndarray, model: Model) -> np.ndarray:
    """Height x width x channels in 0..255 to the network's planes in 0..1."""
    width, height = inner_size(model, picture.shape[1], picture.shape[0])
    picture, y = _samples(picture, 0, height)
    picture, x = _samples(picture, 1, width)
    planes = np.full(model.input_shape, 0.5, np.float32)
    left, top = (model.width - width) // 2, (model.height - height) // 2
    window = planes[:, top : top + height, left : left + width]
    for start in range(0, height, BAND):
        band = _interpolate(picture, x, y[start : start + BAND])
        np.divide(band.transpose(2, 0, 1), 255, out=window[:, start : start + BAND])
    return planes


def _interpolate(picture: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    first, last = int(y[0]), int(y[-1]) + 1
    floats = picture[first : last + 1].astype(np.float32, order="C")
    xs, ys = np.meshgrid(x, y - np.float32(first))
    band = cv2.remap(floats, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return band.reshape(len(y), len(x), -1)


def _samples(picture: np.ndarray, axis: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where to sample along one axis. A large picture keeps only the lines that are sampled."""
    last = picture.shape[axis] - 1
    places = np.arange(count, dtype=np.float32) * (np.float32(last) / np.float32(count - 1))
    places[-1] = last
    if last < 2 * count:
        return picture, places
    lines = np.minimum(places.astype(np.intp)[:, None] + [0, 1], last).ravel()
    places = np.arange(0, 2 * count, 2, dtype=np.float32) + places % 1
    return picture[lines] if axis == 0 else picture.take(lines, axis), places
