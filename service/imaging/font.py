"""Writes text on pictures: in Roboto, or in the user's font if it has letters that Roboto lacks."""

import logging
import os
import threading
from functools import cache, lru_cache
from importlib.metadata import distribution

import cv2
import numpy as np

from ..errors import BadOption

log = logging.getLogger(__name__)

FONT_VARIABLE = "YOLOSERVE_FONT"
ROBOTO = "fontpkg_roboto/files/Roboto[wdth,wght].ttf"  # Latin, Greek and Cyrillic
WEIGHT = 500
_lock = threading.Lock()  # a face keeps the size at which it was last used


def text_width(text: str, size: int) -> int:
    with _lock:
        return cv2.getTextSize((0, 0), text, (0, 0), _face_for(text), size, WEIGHT)[2]


def write(
    picture: np.ndarray, text: str, start: tuple[int, int], size: int, ink: tuple[int, ...]
) -> None:
    """`start` is the left end of the baseline."""
    with _lock:
        cv2.putText(picture, text, start, ink, _face_for(text), size, WEIGHT)


def _face_for(text: str) -> cv2.FontFace:
    packaged = _roboto()
    if text.isascii() or all(_has(packaged, letter) for letter in text):
        return packaged
    face = _open(path) if (path := os.environ.get(FONT_VARIABLE)) else packaged
    if not all(_has(face, letter) for letter in text):
        _warn_once()
    return face


@cache
def _roboto() -> cv2.FontFace:
    return _open(str(distribution("fontpkg-roboto").locate_file(ROBOTO)))


@cache
def _open(path: str) -> cv2.FontFace:
    face = cv2.FontFace()
    if not face.set(os.path.expanduser(path)):
        raise BadOption(f"{FONT_VARIABLE} names no font file that can be read, such as a .ttf")
    return face


@lru_cache(4096)
def _has(face: cv2.FontFace, letter: str) -> bool:
    """OpenCV draws a question mark for a letter that it does not find."""
    drawn = [np.zeros((32, 32), np.uint8) for _ in range(2)]
    for picture, text in zip(drawn, (letter, "?"), strict=True):
        cv2.putText(picture, text, (4, 24), (255,), face, 16, WEIGHT)
    return letter == "?" or not np.array_equal(drawn[0], drawn[1])


@cache
def _warn_once() -> None:
    log.warning(
        "some letters of a name are drawn as question marks; set %s to a font file that has them",
        FONT_VARIABLE,
    )
