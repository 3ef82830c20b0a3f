"""Strokes and labels on a picture. Labels are placed and coloured as on the web page."""

import colorsys
import itertools
from collections.abc import Sequence
from functools import lru_cache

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


class Pen:
    """It draws in place. Its strokes and letters grow with the picture."""

    def __init__(self, picture: np.ndarray, is_bgr: bool) -> None:
        self._picture, self._order = picture, slice(None, None, -1 if is_bgr else 1)
        self._height, self._width = picture.shape[:2]
        self._stroke = max(2, max(self._width, self._height) // 450)
        self._font_size, self.text_height = 7 * self._stroke, 9 * self._stroke
        self._margin = np.zeros((self.text_height, self._stroke), np.uint8)
        self._has_text = np.zeros(picture.shape[:2], bool)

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
        tops = [_within(y, self._height - height) for y in (y1 - height, y1, y2 - height)]
        for text in wordings:
            ink = self._ink_of(text)
            width = ink.shape[1]
            lefts = [_within(x, self._width - width) for x in (x1, x2 - width)]
            for top, left in itertools.product(tops, lefts):
                if not np.count_nonzero(self._has_text[top : top + height, left : left + width]):
                    self._print(ink, left, top, paper)
                    return

    def caption(self, text: str, x: float, y: float, paper: Colour) -> None:
        """Text on a patch whose top left corner is at (x, y), or as near as the picture allows."""
        height, width = (ink := self._ink_of(text)).shape
        self._print(ink, _within(x, self._width - width), _within(y, self._height - height), paper)

    def _ink_of(self, text: str) -> np.ndarray:
        pieces = font.pieces_of(text, self._font_size, self.text_height)
        return np.concatenate([self._margin, *pieces, self._margin], axis=1)

    def _print(self, ink: np.ndarray, left: int, top: int, paper: Colour) -> None:
        height, width = (ink := ink[: self._height - top, : self._width - left]).shape
        self._has_text[max(0, top - 1) : top + height + 1, max(0, left - 1) : left + width + 1] = 1
        shades = _shades(paper)[:, self._order]
        self._picture[top : top + height, left : left + width] = shades.take(ink, axis=0)


def _within(place: float, most: int) -> int:
    return int(max(0, min(place, most)))


@lru_cache(1024)
def _shades(paper: Colour) -> np.ndarray:
    """The colour for each amount of ink."""
    return np.linspace(paper, ink_on(paper), 256).round().astype(np.uint8)
