"""A weights file has no names or shapes: the cfg's layers claim its numbers in order."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from ...errors import ModelError
from ..zeros import stalled_copy, turns_to_zeros

LARGE_LAYER = 1024  # weights; a smaller layer may have been set to zero by hand


@dataclass(frozen=True)
class Claim:
    count: int
    names: Sequence[str]
    convert: Callable[[np.ndarray], Sequence[np.ndarray]]  # to one array for each name


def header_size(path: Path) -> int:
    """Three numbers of a version, then a count of images, which has 64 bits from version 0.2."""
    with path.open("rb") as file:
        # A file that is too short is padded to read as a late version. `check_size` refuses it.
        major, minor = struct.unpack("<2i", file.read(8).ljust(8, b"\2"))
    return 16 if 0 <= major * 10 + minor < 2 else 20


def check_size(path: Path, claims: Sequence[Claim], classes: int, bytes_per_class: int) -> None:
    ends = list(accumulate((4 * claim.count for claim in claims), initial=header_size(path)))
    expected, actual = ends[-1], path.stat().st_size
    if actual == expected:
        return
    with path.open("rb") as file:
        start = file.read(64).lstrip()
    more_classes, rest = divmod(actual - expected, bytes_per_class)
    if start.startswith((b"<", b"version https")):
        cause = "It is a web page or a Git LFS pointer; download the weights themselves"
    elif start == bytes(64):
        cause = "It starts with zeros, as when a copy has stalled; copy it again"
    elif not rest and classes + more_classes > 0:
        cause = f"It fits classes={classes + more_classes}, where the cfg has classes={classes}"
    elif actual in ends[1:]:
        cause = "It ends between two layers, like a *.conv.N file, which is only for training"
    elif actual < expected:
        cause = "Its download was cut short, or it belongs to another cfg"
    else:
        cause = "It probably belongs to another cfg"
    raise ModelError(
        f"{path} has {actual} bytes, but the cfg needs {expected} ({actual - expected:+}). {cause}."
    )


def check_end(path: Path, claims: Sequence[Claim]) -> None:
    """Reads only the last layer, so that a stalled copy is refused before anything is built."""
    if claims:
        last_layer = np.fromfile(path, "<f4", offset=path.stat().st_size - 4 * claims[-1].count)
        if turns_to_zeros(last_layer):
            raise stalled_copy(path)


def read_weights(path: Path, claims: Sequence[Claim]) -> dict[str, np.ndarray]:
    values = np.fromfile(path, "<f4", offset=header_size(path))
    constants: dict[str, np.ndarray] = {}
    start = 0
    for claim in claims:
        claimed = values[start : start + claim.count]
        if claim.count >= LARGE_LAYER and not claimed.any():  # as a download in parts leaves it
            raise stalled_copy(path, "has a whole layer of")
        with np.errstate(all="ignore"):
            arrays = [array.astype(np.float32) for array in claim.convert(claimed)]
        if not all(np.isfinite(array).all() for array in arrays):
            raise ModelError(f"{path} holds NaN or infinite weights. Did its training diverge?")
        constants.update(zip(claim.names, arrays, strict=True))
        start += claim.count
    return constants
