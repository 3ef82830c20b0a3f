"""Decoding on the CPU. The result is upright, 8 bits a channel, and has its alpha dropped.

Importing or using this changes no setting of Pillow or OpenCV, as those are the whole program's.
"""

import io
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import cv2
import numpy as np
from pi_heif import HeifImageFile
from PIL import ImageOps
from PIL.AvifImagePlugin import AvifImageFile
from PIL.GifImagePlugin import GifImageFile

from ..errors import RequestError, TooLarge, Unsupported
from . import png
from .headers import Header, read_header
from .whole_jpeg import decode_whole

MAX_PIXELS = 250_000_000
OPENCV_MAX_PIXELS = 1 << 30
BYTES_PER_PIXEL = 8  # skipping this much padding takes a decoder about as long as a pixel does
# OpenCV lacks these formats, or ignores their rotation. It decodes all others.
PILLOW_PLUGINS = {"AVIF": AvifImageFile, "HEIF": HeifImageFile, "GIF": GifImageFile}


class Image(Protocol):
    """An input of which only the header has been read. Its size is as stored, not yet upright."""

    format: str
    width: int
    height: int
    effort: int  # the time to decode it, as the pixels of a plain image that takes as long

    def decode(self, channels: int = 3) -> np.ndarray:
        """The picture, as height x width x channels: RGB, or grey."""


class ImageFile:
    def __init__(self, data: bytes, header: Header) -> None:
        self.format, self.width, self.height = header.format, header.width, header.height
        self.effort = max(header.effort, len(data) // BYTES_PER_PIXEL)
        self._pieces = header.pieces or (data,)
        self._orientation = header.orientation

    def decode(self, channels: int = 3) -> np.ndarray:
        data = b"".join(self._pieces)
        try:
            if self.format in PILLOW_PLUGINS:
                picture = self._decode_with_pillow(data, channels)
            elif self.format == "PNG":
                picture = self._decode_with_opencv(png.without_surplus(data), channels)
            elif self.format == "JPEG":
                picture = decode_whole(data, partial(self._decode_with_opencv, channels=channels))
            else:
                picture = self._decode_with_opencv(data, channels)
        except Exception:  # each codec has errors of its own
            raise RequestError(f"the {self.format} image is damaged or cut short") from None
        return picture.reshape(*picture.shape[:2], channels)

    def _decode_with_pillow(self, data: bytes, channels: int) -> np.ndarray:
        mode = "RGB" if channels == 3 else "L"
        with PILLOW_PLUGINS[self.format](io.BytesIO(data)) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(image if image.mode == mode else image.convert(mode))

    def _decode_with_opencv(self, data: bytes, channels: int) -> np.ndarray:
        flags = cv2.IMREAD_COLOR_RGB if channels == 3 else cv2.IMREAD_GRAYSCALE
        if self.format == "WEBP":  # OpenCV misses the orientation of some, so we apply it to all
            flags |= cv2.IMREAD_IGNORE_ORIENTATION
        picture = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if picture is None:
            raise ValueError("OpenCV cannot decode it")
        return _turn_upright(picture, self._orientation)


def _turn_upright(picture: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        picture = picture.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        picture = picture[::-1]
    if orientation in (2, 3, 6, 7):
        picture = picture[:, ::-1]
    return picture


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Image:
    if not data:
        raise RequestError("the image is empty")
    header = read_header(data)
    limit = min(max_pixels, OPENCV_MAX_PIXELS)
    if header.width * header.height > limit:
        raise TooLarge(
            f"the image is {header.width} x {header.height} pixels; the limit is "
            f"{limit / 1e6:g} megapixels"
        )
    return ImageFile(data, header)


def silence_decoders() -> None:
    """For our own programs, which report a bad file themselves. The library must not call it."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    warnings.filterwarnings("ignore", module=r"PIL\.")


@dataclass
class ImageArray:
    """A grey, BGR or BGRA array, as OpenCV has them."""

    array: np.ndarray
    format: str
    width: int
    height: int
    effort: int

    def decode(self, channels: int = 3) -> np.ndarray:
        if self.array.ndim == 2 or self.array.shape[2] == 1:
            return np.repeat(self.array.reshape(self.height, self.width, 1), channels, axis=2)
        code = cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY
        return cv2.cvtColor(self.array, code).reshape(self.height, self.width, channels)


def open_array(array: np.ndarray) -> Image:
    has_channels = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if array.dtype != np.uint8 or not has_channels or not array.size:
        raise Unsupported(
            f"the array is {array.dtype} of shape {array.shape}; it should be uint8 of height x "
            "width x 3 in BGR order, as cv2.imread gives it"
        )
    height, width = array.shape[:2]
    return ImageArray(array, "array", width, height, effort=width * height)
