"""What masks do: to detections, and for privacy masks to pictures."""

from collections.abc import Sequence

import cv2
import numpy as np

from .regions import Mask
from .track import Row


class Masks:
    def __init__(self, masks: Sequence[Mask]) -> None:
        self._outlines = [np.array(mask.points, np.float32) for mask in masks]

    def __bool__(self) -> bool:
        return bool(self._outlines)

    def outside(self, rows: list[Row], across: float, down: float) -> list[Row]:
        """The boxes whose centre, times those two scales, is in no mask."""

        def is_hidden(x1: float, y1: float, x2: float, y2: float) -> bool:
            centre = (x1 + x2) / 2 * across, (y1 + y2) / 2 * down
            return any(cv2.pointPolygonTest(one, centre, False) >= 0 for one in self._outlines)

        return [row for row in rows if not is_hidden(*row[2])]

    def black_out(self, picture: np.ndarray, drawn_on: tuple[int, int]) -> None:
        """In place. `drawn_on` is the size of the picture that the masks' points refer to."""
        scale = picture.shape[1] / drawn_on[0], picture.shape[0] / drawn_on[1]
        for outline in self._outlines:  # one at a time, or two would cancel where they overlap
            cv2.fillPoly(picture, [np.rint(outline * scale).astype(np.int32)], (0, 0, 0))
