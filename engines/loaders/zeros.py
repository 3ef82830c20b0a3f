"""Recognises a file whose copy stalled.

Many tools give a file its full size first, and fill it afterwards. What they never wrote reads as
zeros. Such weights are valid numbers, and make a network that finds nothing.
"""

import os
from pathlib import Path

import numpy as np

from ..errors import ModelError

RUN = 64  # weights; training never leaves this many zeros in a row
VARIED = 56  # how many of `RUN` trained weights differ from each other, at the least
RUN_BYTES = 64


def stalled_copy(path: Path, where: str = "ends in") -> ModelError:
    return ModelError(
        f"{path} {where} zeros, as when a copy or a download has stalled or is still under way. "
        "Copy it again."
    )


def turns_to_zeros(layer: np.ndarray) -> bool:
    """Whether a layer's weights are all zeros, or trained ones up to a point and zeros after it.

    A layer that was pruned or set by hand has zeros elsewhere too, or repeats a few values.
    """
    values = layer.ravel()
    if values[-RUN:].any():
        return False
    written = np.trim_zeros(values, "b")
    if not len(written):
        return True
    last = written[-RUN:]
    is_varied = len(np.unique(last)) * RUN >= VARIED * len(last)
    return is_varied and int(np.count_nonzero(written)) >= 0.99 * len(written)


def ends_in_zeros(path: Path) -> bool:
    """For a format that has its own structure at its end, and so is known to be damaged."""
    with path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - RUN_BYTES))
        return file.read() == bytes(RUN_BYTES)
