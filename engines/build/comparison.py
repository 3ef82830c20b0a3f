"""The start-up comparison: an engine's outputs for two fixed pictures, against the CPU's."""

from collections.abc import Sequence

import numpy as np

from ..model import Model

LIMIT = 0.1  # docs/engines.md has the measurements behind it


def probe_pictures(model: Model) -> np.ndarray:
    """Overlapping discs of every size, which have the edges and flat areas of a photo."""
    random = np.random.RandomState(0)
    pictures = np.full((2, *model.input_shape), 0.5, np.float32)
    y, x = np.ogrid[0 : 1 : model.height * 1j, 0 : 1 : model.width * 1j]
    for picture in pictures:
        for radius in np.geomspace(0.5, 0.01, 60):
            left, top, *colour = random.rand(2 + model.channels)
            picture[:, (x - left) ** 2 + (y - top) ** 2 < radius**2] = np.array(colour)[:, None]
    return pictures


def disagreement(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The worst error's RMS as a share of its output's spread. The last output is the rows.

    `actual` may hold any number of pictures: the expected ones, over and over.
    """
    shares = []
    for index, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        if index == len(expected) - 1:  # a few huge boxes would drown out all the rest
            found, wanted = np.clip(found, -1, 2), np.clip(wanted, -1, 2)
        # A head's channels differ by their biases, which say nothing of the layers before.
        is_head = wanted.ndim == 4 and wanted.shape[2:] != (1, 4)
        centred = wanted - wanted.mean(axis=(0, 2, 3), keepdims=True) if is_head else wanted
        spread = max(centred.std(), 0.01)
        for number, sample in enumerate(found):
            shares.append(np.sqrt(np.mean((sample - wanted[number % len(wanted)]) ** 2)) / spread)
    return float(np.nan_to_num(np.max(shares), nan=np.inf, posinf=np.inf))
