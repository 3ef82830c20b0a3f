"""Cuts a large picture into overlapping tiles, and merges what is found in them."""

import math
from collections.abc import Sequence

import numpy as np

from ..errors import BadOption
from ..query import Query
from .nms import area, intersection, overlap, suppress

MAX_TILES = 100
SEAM = 0.01  # a box that ends this near to a tile's inner edge, as a share of its side, is cut
AGREE = 0.5  # IoU that two pieces of one object reach where both their tiles see them
COVERED = 0.6  # a piece with this share inside a box of its class adds nothing
MAX_PIECES = 1000

Window = tuple[int, int, int, int]


def windows(width: int, height: int, query: Query) -> list[Window]:
    """The whole picture, then its tiles, as corners."""
    whole, side = (0, 0, width, height), query.tile
    if side is None or side >= max(width, height):
        return [whole]
    step = side * (1 - query.overlap)
    across, down = (1 + max(0, math.ceil((size - side) / step)) for size in (width, height))
    if across * down > MAX_TILES:
        raise BadOption(
            f"tile={side} cuts this {width} x {height} image into {across * down} tiles; the "
            f"limit is {MAX_TILES}. Use larger tiles or less overlap."
        )
    lefts = np.linspace(0, max(0, width - side), across).round().astype(int).tolist()
    tops = np.linspace(0, max(0, height - side), down).round().astype(int).tolist()
    return [
        whole,
        *((x, y, min(x + side, width), min(y + side, height)) for y in tops for x in lefts),
    ]


def merge(views: Sequence[Window], found: Sequence[np.ndarray], query: Query) -> np.ndarray:
    """`found` has the rows of each view, in that view's own pixels."""
    if len(views) == 1:
        return found[0]
    frames = np.repeat(np.array(views, np.float32), [len(rows) for rows in found], axis=0)
    rows = np.concatenate(found)
    rows[:, 2:] += frames[:, [0, 1, 0, 1]]
    order = np.argsort(-rows[:, 1], kind="stable")
    rows, frames = rows[order], frames[order]
    near = np.abs(rows[:, 2:] - frames) <= 1 + SEAM * (query.tile or 0)
    cut = (near & (frames != views[0])).any(axis=1)

    whole = _distinct(rows[~cut], query)
    pieces = _join(rows[cut][:MAX_PIECES], frames[cut][:MAX_PIECES])
    for piece in pieces[np.argsort(-area(pieces[:, 2:]), kind="stable")]:
        rivals = np.flatnonzero(whole[:, 0] == piece[0])
        covering = rivals[intersection(whole[rivals, 2:], piece[2:]) >= COVERED * area(piece[2:])]
        if not covering.size:
            whole = np.vstack([whole, piece])
    return _distinct(whole[np.argsort(-whole[:, 1], kind="stable")], query)


def _distinct(rows: np.ndarray, query: Query) -> np.ndarray:
    return rows[suppress(rows[:, 2:], rows[:, 0], query.iou, None, query.max_detections)]


def _join(pieces: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """One box round the pieces that different tiles saw of one object, with their best score."""
    differ = (frames[:, None] != frames).any(axis=2)
    i, j = np.nonzero(np.triu((pieces[:, None, 0] == pieces[:, 0]) & differ))
    # What both tiles see, grown by a pixel so that tiles which only touch have something in common.
    low = np.tile(np.maximum(frames[i, :2], frames[j, :2]), 2)
    high = np.tile(np.minimum(frames[i, 2:], frames[j, 2:]), 2)
    reach = SEAM * (frames[:, 2:3] - frames[:, :1]) + 1
    grown = pieces[:, 2:] + reach * [-1, -1, 1, 1]
    a, b = (np.clip(grown[side], low - 1, high + 1) for side in (i, j))
    same = overlap(a, b) > AGREE
    group = np.arange(len(pieces))
    for first, second in zip(i[same], j[same], strict=True):
        pair = group[[first, second]]
        group[group == pair.max()] = pair.min()
    joined = pieces.copy()
    np.minimum.at(joined[:, 2:4], group, pieces[:, 2:4])
    np.maximum.at(joined[:, 4:], group, pieces[:, 4:])
    return joined[np.unique(group)]
