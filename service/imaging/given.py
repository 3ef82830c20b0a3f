"""An image in any of the forms that a caller of the library may have."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import BadOption
from ..results import Result
from .decode import open_array, open_image
from .drawing import draw_marks, marks_of
from .pillow import to_array

AnyImage = str | os.PathLike[str] | bytes | bytearray | memoryview | np.ndarray | Image.Image


def load(image: object) -> bytes | np.ndarray:
    if isinstance(image, str | os.PathLike):
        return Path(image).read_bytes()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        return to_array(image)
    if isinstance(image, np.ndarray):
        return image
    raise BadOption(
        f"the image is a {type(image).__name__}, not a path, bytes, an array or a Pillow image"
    )


def drawn(image: object, result: Result) -> np.ndarray:
    """In RGB."""
    data = load(image)
    picture = (open_array(data) if isinstance(data, np.ndarray) else open_image(data)).decode()
    if picture.shape[:2] != (result.height, result.width):
        raise BadOption(
            f"the picture is not the result's, which is {result.width} x {result.height}"
        )
    return draw_marks(picture, marks_of(result.detections))
