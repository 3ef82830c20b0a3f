"""Tells whether a picture differs from an earlier one by more than a camera's noise."""

import cv2
import numpy as np

from .masks import Masks

# A cell has changed if its mean differs, in any colour, by more than: so many of 255 levels, plus
# so many times the noise, which is the mean difference of all cells; but so many levels at most.
SMALL_LIMIT = 8, 4, 28
LARGE_LIMIT = 6, 2, 12  # for cells four times as wide, in which noise cancels out
# A codec errs most at edges. So a small cell's limit also has this share of the contrast round it.
EDGE_SHARE = 0.15


class Changes:
    """Its cells are 4 pixels wide, or as wide as 2 of the network's pixels if those are larger."""

    def __init__(
        self, size: tuple[int, int], reduction: float, masks: Masks, drawn_on: tuple[int, int]
    ) -> None:
        """For pictures of `size`, which the network sees `reduction` times smaller."""
        self._halvings = max(2, int(np.log2(2 * reduction)))
        watched = np.full(size[::-1], 255, np.uint8)
        masks.black_out(watched, drawn_on)
        self._watched = self.cells_of(watched)  # 0 for a cell that lies wholly in a mask

    def cells_of(self, picture: np.ndarray) -> np.ndarray:
        return _halved(picture, self._halvings)

    def differ(self, cells: np.ndarray, earlier: np.ndarray) -> bool:
        difference = cv2.subtract(cells, earlier, mask=self._watched, dtype=cv2.CV_16S)
        noise = cv2.norm(difference, cv2.NORM_L1) / (3 * cv2.countNonZero(self._watched) or 1)
        if cv2.norm(_halved(difference, 2), cv2.NORM_INF) > _limit(noise, *LARGE_LIMIT):
            return True
        contrast = cv2.morphologyEx(earlier, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        excess = cv2.addWeighted(cv2.convertScaleAbs(difference), 1, contrast, -EDGE_SHARE, 0)
        return bool(excess.max() > _limit(noise, *SMALL_LIMIT))


def _limit(noise: float, least: int, times: int, most: int) -> float:
    return min(least + times * noise, most)


def _halved(picture: np.ndarray, times: int) -> np.ndarray:
    """OpenCV is several times quicker at exact halves, so an odd row or column is left out."""
    for _ in range(times):
        height, width = (max(1, side // 2) for side in picture.shape[:2])
        even = picture[: 2 * height, : 2 * width]
        picture = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
    return picture
