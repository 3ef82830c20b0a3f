"""Decoding on the CPU. The result is upright, 8 bits a channel, and has its alpha dropped."""

import io
from dataclasses import dataclass

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..errors import RequestError, TooLarge, Unsupported

MAX_PIXELS = 250_000_000
OPENCV_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "JPEG2000", "PPM", "WEBP")
PILLOW_FORMATS = ("AVIF", "HEIF", "GIF")  # OpenCV lacks these, or ignores their rotation

pi_heif.register_heif_opener(thumbnails=False)
Image.MAX_IMAGE_PIXELS = None  # our own limit takes its place
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


@dataclass(frozen=True)
class Encoded:
    """A picture of which only the header has been read."""

    data: bytes
    header: Image.Image

    @property
    def pixels(self) -> int:
        return self.header.width * self.header.height

    def decode(self, channels: int = 3) -> np.ndarray:
        """Height x width x channels: RGB, or grey."""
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


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Encoded:
    if not data:
        raise RequestError("the image is empty")
    try:
        header = Image.open(io.BytesIO(data), formats=OPENCV_FORMATS + PILLOW_FORMATS)
    except UnidentifiedImageError:
        raise Unsupported(
            "not an image in a supported format (8-bit JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, "
            "GIF, JPEG 2000 or PPM), or its header is damaged or cut short"
        ) from None
    except Exception:
        raise RequestError("the image's header is damaged or cut short") from None
    check_pixels(header.width, header.height, max_pixels)
    return Encoded(data, header)


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise TooLarge(
            f"the image is {width} x {height} pixels; the limit is {max_pixels / 1e6:g} megapixels"
        )


def from_opencv(array: np.ndarray, channels: int) -> np.ndarray:
    """A grey, BGR or BGRA array as `decode` would give it."""
    given = 1 if array.ndim == 2 else array.shape[2] if array.ndim == 3 else 0
    if array.dtype != np.uint8 or given not in (1, 3, 4) or not array.size:
        raise Unsupported(
            f"the array is {array.dtype} of shape {array.shape}; it should be uint8 of height x "
            "width x 3 in BGR order, as cv2.imread gives it"
        )
    if given == 1:
        return np.repeat(array.reshape(*array.shape[:2], 1), channels, axis=2)
    code = cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY
    return cv2.cvtColor(array, code).reshape(*array.shape[:2], channels)
