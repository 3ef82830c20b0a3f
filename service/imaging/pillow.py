"""Takes a picture that a caller has opened with Pillow."""

import cv2
import numpy as np
from PIL import Image, ImageOps

from ..errors import RequestError


def to_array(image: Image.Image) -> np.ndarray:
    """BGR or grey, with what is done to a file: upright, 8 bits a channel, and no alpha."""
    if image.mode == "F":
        raise RequestError(
            "the Pillow image holds floats of no known range; convert it to L or RGB"
        )
    try:
        upright = ImageOps.exif_transpose(image)  # a copy, so the caller's stays as it is
    except Exception as error:  # Pillow decodes only now, and each codec has errors of its own
        raise RequestError(f"the Pillow image is closed, damaged or cut short: {error}") from None
    if upright.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits, not scale them
        return (np.asarray(upright).clip(0, 0xFFFF) >> 8).astype(np.uint8)
    if upright.mode == "P":
        upright = upright.convert("RGBA")  # straight to RGB, a transparent palette gives a warning
    if not (upright.width and upright.height):
        raise RequestError("the image is empty")
    return cv2.cvtColor(np.asarray(upright.convert("RGB")), cv2.COLOR_RGB2BGR)
