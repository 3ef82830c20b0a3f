"""Checks the frames that a caller of `Detector.track` supplies, each with its time."""

import math
from collections.abc import Generator, Iterable
from numbers import Real
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..errors import BadOption, RequestError
from ..imaging.decode import open_array
from ..imaging.pillow import to_array

TimedPictures = Iterable[tuple[float, np.ndarray | Image.Image]]
TO_BGR = {1: cv2.COLOR_GRAY2BGR, 4: cv2.COLOR_BGRA2BGR}  # by the number of channels
FORM = "give each as (seconds, picture), with a BGR or grey array of uint8, or a Pillow image"


def supplied_frames(frames: Iterable[Any]) -> Generator[tuple[int, float, np.ndarray], None, None]:
    last = -math.inf
    for number, frame in enumerate(frames, 1):
        try:
            time, picture = _pair(frame)
            if time < last:
                raise BadOption(f"its time, {time} s, is before the last one's, {last} s")
        except RequestError as error:
            raise BadOption(f"frame {number}: {error}") from None
        last = time
        yield number, time, picture


def _pair(frame: Any) -> tuple[float, np.ndarray]:
    if not isinstance(frame, tuple | list) or len(frame) != 2:
        raise BadOption(f"it is a {type(frame).__name__} and not a pair; {FORM}")
    time, picture = frame
    if not isinstance(time, Real) or not math.isfinite(time):
        raise BadOption(f"it does not start with a number; {FORM}")
    if isinstance(picture, Image.Image):
        picture = to_array(picture)
    if not isinstance(picture, np.ndarray):
        raise BadOption(f"its picture is a {type(picture).__name__}; {FORM}")
    open_array(picture)  # checks its type and shape
    channels = picture.size // math.prod(picture.shape[:2])
    # Always a copy, as the caller may read the next frame into the same array.
    bgr = cv2.cvtColor(picture, TO_BGR[channels]) if channels in TO_BGR else picture.copy()
    return float(time), bgr
