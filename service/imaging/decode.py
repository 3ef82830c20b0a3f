"""Decoding on the CPU. The result is upright, 8 bits a channel, and has its alpha dropped."""

import io
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, ImageOps, UnidentifiedImageError
from PIL import Image as Pillow

from ..errors import RequestError, TooLarge, Unsupported
from . import jpeg

MAX_PIXELS = 250_000_000
USUAL_SCANS = 10  # of a progressive JPEG
OPENCV_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "JPEG2000", "PPM", "WEBP")
PILLOW_FORMATS = ("AVIF", "HEIF", "GIF")  # OpenCV lacks these, or ignores their rotation

pi_heif.register_heif_opener(thumbnails=False)
Pillow.MAX_IMAGE_PIXELS = None  # our own limit takes its place
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class Image(Protocol):
    """An input of which only the header has been read. Its size is as stored, not yet upright."""

    format: str
    width: int
    height: int
    effort: int  # the time to decode it, as the pixels of a plain image that takes as long

    def decode(self, channels: int = 3) -> np.ndarray:
        """The picture, as height x width x channels: RGB, or grey."""


@dataclass
class ImageFile:
    data: bytes
    header: Pillow.Image
    format: str
    width: int
    height: int
    effort: int

    def decode(self, channels: int = 3) -> np.ndarray:
        try:
            with self.header:
                picture = self._read(channels)
        except Exception:  # each codec has errors of its own
            picture = None
        if picture is None:
            raise RequestError(f"the {self.header.format} image is damaged or cut short")
        return picture.reshape(*picture.shape[:2], channels)

    def _read(self, channels: int) -> np.ndarray | None:
        if self.header.format in PILLOW_FORMATS:
            ImageOps.exif_transpose(self.header, in_place=True)
            mode = "RGB" if channels == 3 else "L"
            return np.asarray(
                self.header if self.header.mode == mode else self.header.convert(mode)
            )
        flags = cv2.IMREAD_COLOR_RGB if channels == 3 else cv2.IMREAD_GRAYSCALE
        data = np.frombuffer(self.data, np.uint8)
        if self.header.format != "WEBP":
            return cv2.imdecode(data, flags)
        # OpenCV misses a WebP file's orientation, but Pillow would take twice the memory.
        picture = cv2.imdecode(data, flags | cv2.IMREAD_IGNORE_ORIENTATION)
        turn = self.header.getexif().get(ExifTags.Base.Orientation)
        if picture is None:
            return None
        picture = picture.swapaxes(0, 1) if turn in (5, 6, 7, 8) else picture
        return picture[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Image:
    if not data:
        raise RequestError("the image is empty")
    scans = jpeg.count_scans(data) if data.startswith(jpeg.SIGNATURE) else 1
    try:
        header = Pillow.open(io.BytesIO(data), formats=OPENCV_FORMATS + PILLOW_FORMATS)
    except UnidentifiedImageError:
        raise Unsupported(
            "not an image in a supported format (8-bit JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, "
            "GIF, JPEG 2000 or PPM), or its header is damaged or cut short"
        ) from None
    except Exception:
        raise RequestError("the image's header is damaged or cut short") from None
    check_pixels(header.width, header.height, max_pixels)
    effort = header.width * header.height * max(1, scans // USUAL_SCANS)
    kind = "JPEG" if header.format == "MPO" else str(header.format)
    return ImageFile(data, header, kind, header.width, header.height, effort)


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise TooLarge(
            f"the image is {width} x {height} pixels; the limit is {max_pixels / 1e6:g} megapixels"
        )


def exif_orientation(exif: bytes) -> int:
    """The value of the orientation tag in a file's EXIF data; 1, or upright, if it has none."""
    tags = Pillow.Exif()
    try:
        tags.load(exif)
        return int(tags.get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata does not spoil the picture
        return 1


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
