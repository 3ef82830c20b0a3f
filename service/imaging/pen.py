"""Strokes and labels on a picture. Labels are placed and coloured as on the web page."""

import colorsys
import itertools
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from . import font

Colour = tuple[int, ...]  # RGB
BLACK, WHITE = (0, 0, 0), (255, 255, 255)


@lru_cache(1024)
def colour(class_id: int) -> Colour:
    """Steps of the golden angle keep neighbouring classes apart."""
    return tuple(round(255 * c) for c in colorsys.hls_to_rgb(class_id * 0.382 % 1, 0.6, 0.9))


def ink_on(paper: Colour) -> Colour:
    """Black, except on black and on the dark blues and violets."""
    hue = 360 * colorsys.rgb_to_hsv(*paper)[0]
    return WHITE if paper == BLACK or 222 < hue < 274 else BLACK


class _Style(NamedTuple):
    font: str | None  # the user's
    size: int
    height: int  # of a label
    margin: int
    is_bgr: bool


class Pen:
    """It draws in place. Its strokes and letters grow with the picture."""

    def __init__(self, picture: np.ndarray, is_bgr: bool) -> None:
        self._picture, self._order = picture, slice(None, None, -1 if is_bgr else 1)
        self._height, self._width = picture.shape[:2]
        self._stroke = max(2, max(self._width, self._height) // 450)
        self.text_height, own_font = 9 * self._stroke, os.environ.get(font.FONT_VARIABLE)
        self._style = _Style(own_font, 7 * self._stroke, self.text_height, self._stroke, is_bgr)
        # All labels are equally high. Each row has a bit for each column in which a label that
        # starts in that row would touch earlier text. That is far quicker to ask than an array.
        self._taken = [0] * self._height

    def place(self, points: Sequence[tuple[float, float]], size: tuple[int, int]) -> np.ndarray:
        """Points in a picture of `size`, as pixels of this one."""
        scale = self._width / size[0], self._height / size[1]
        return np.rint(np.array(points).reshape(-1, 2) * scale).astype(np.int32)

    def path(self, points: np.ndarray, ink: Colour, closed: bool = False) -> None:
        cv2.polylines(self._picture, [points], closed, ink[self._order], self._stroke, cv2.LINE_AA)

    def box(self, corners: np.ndarray, ink: Colour) -> None:
        first, last = corners.tolist()
        cv2.rectangle(self._picture, first, last, ink[self._order], self._stroke)

    def dot(self, point: np.ndarray, ink: Colour) -> None:
        centre, ink = point.astype(int).tolist(), ink[self._order]
        cv2.circle(self._picture, centre, 2 * self._stroke, ink, cv2.FILLED, cv2.LINE_AA)

    def arrow(self, tail: np.ndarray, tip: np.ndarray, ink: Colour) -> None:
        start, end = (point.astype(int).tolist() for point in (tail, tip))
        ink = ink[self._order]
        cv2.arrowedLine(self._picture, start, end, ink, self._stroke, cv2.LINE_AA, tipLength=0.35)

    def label(self, corners: np.ndarray, wordings: Sequence[str], paper: Colour) -> None:
        """The first wording that covers no earlier text, if there is room for any.

        It goes above the box, or inside its top or bottom. One below would seem to be another's.
        """
        (x1, y1), (x2, y2) = corners.tolist()
        height = self.text_height
        tops = _within([y1 - height, y1, y2 - height], self._height - height)
        for text in wordings:
            patch = _patch(text, paper, self._style)
            width = patch.shape[1]
            lefts = _within([x1, x2 - width], self._width - width)
            for top, left in itertools.product(tops, lefts):
                if not self._taken[top] & _bits(left, left + width):
                    self._print(patch, left, top)
                    return

    def caption(self, text: str, x: float, y: float, paper: Colour) -> None:
        """Text on a patch whose top left corner is at (x, y), or as near as the picture allows."""
        patch = _patch(text, paper, self._style)
        (left,) = _within([int(x)], self._width - patch.shape[1])
        (top,) = _within([int(y)], self._height - self.text_height)
        self._print(patch, left, top)

    def _print(self, patch: np.ndarray, left: int, top: int) -> None:
        height, width, _ = (patch := patch[: self._height - top, : self._width - left]).shape
        self._picture[top : top + height, left : left + width] = patch
        rows = slice(max(0, top - height), top + height + 1)
        columns = _bits(max(0, left - 1), left + width + 1)
        self._taken[rows] = [row | columns for row in self._taken[rows]]


def _within(places: list[int], most: int) -> list[int]:
    return [place if 0 <= place <= most else max(0, min(place, most)) for place in places]


def _bits(start: int, end: int) -> int:
    return (1 << end) - (1 << start)


@lru_cache(256)  # a track's label comes in every frame, and a class has few scores
def _patch(text: str, paper: Colour, style: _Style) -> np.ndarray:
    margin = np.zeros((style.height, style.margin), np.uint8)
    pieces = font.pieces_of(text, style.size, style.height, style.font)
    shades = _shades(paper)[:, :: -1 if style.is_bgr else 1]
    return shades.take(np.concatenate([margin, *pieces, margin], axis=1), axis=0)


@lru_cache(1024)
def _shades(paper: Colour) -> np.ndarray:
    """The colour for each amount of ink."""
    return np.linspace(paper, ink_on(paper), 256).round().astype(np.uint8)
