"""Writes text on pictures: in Roboto, or in the user's font if it has letters that Roboto lacks."""

import logging
import os
import re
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
BEFORE_NUMBER = re.compile(r"(?= #?\d)")
WIDEST = 8192  # pixels, as the widest picture that is drawn
_lock = threading.Lock()  # a face keeps the size at which it was last used


def pieces_of(text: str, size: int, height: int, font: str | None) -> list[np.ndarray]:
    """Side by side, they give each pixel's ink, from 0 to 255. The baseline is at `size`.

    A label's name and its number each come again and again, so they are drawn apart and kept.
    """
    return [_piece(part, size, height, font) for part in BEFORE_NUMBER.split(text, maxsplit=1)]


@lru_cache(512)
def _piece(text: str, size: int, height: int, font: str | None) -> np.ndarray:
    with _lock:
        face = _face_for(text, font)
        width = cv2.getTextSize((0, 0), text, (0, 0), face, size, WEIGHT)[2]
        ink = np.zeros((height, min(max(1, width), WIDEST)), np.uint8)
        cv2.putText(ink, text, (0, size), (255,), face, size, WEIGHT)
    return ink


def _face_for(text: str, font: str | None) -> cv2.FontFace:
    packaged = _roboto()
    if text.isascii() or all(_has(packaged, letter) for letter in text):
        return packaged
    face = _open(font) if font else packaged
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
