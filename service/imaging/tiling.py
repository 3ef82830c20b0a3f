"""Cuts a large picture into overlapping tiles, and merges what is found in them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import BadOption
from ..query import Query
from ..results import Detections
from .nms import area, groups, intersection, overlap, suppress

MAX_TILES = 100
SEAM = 0.01  # a box that ends this near to a tile's inner edge, as a share of its side, is cut
AGREE = 0.5  # IoU that two pieces of one object reach where both their tiles see them
COVERED = 0.6  # a piece with this share inside a box of its class adds nothing
MAX_PIECES = 1000


class Window(NamedTuple):
    """A rectangle of a picture, in pixels."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def crop(self, picture: np.ndarray) -> np.ndarray:
        return picture[self.top : self.bottom, self.left : self.right]


def windows(width: int, height: int, query: Query) -> list[Window]:
    """The whole picture, then its tiles."""
    whole, side = Window(0, 0, width, height), query.tile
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
    tiles = [
        Window(left, top, min(left + side, width), min(top + side, height))
        for top in tops
        for left in lefts
    ]
    return [whole, *tiles]


def merge(views: Sequence[Window], by_view: Sequence[Detections], query: Query) -> Detections:
    """`by_view` has the detections of each view, in that view's own pixels.

    A box that ends at a seam is a *piece* of an object. Pieces from different tiles are joined,
    and then dropped if a whole box covers them. With `agnostic`, all classes count as one.
    """
    if len(views) == 1:
        return by_view[0]
    found = Detections.concatenate(by_view)
    seen_in = np.repeat(np.array(views, np.float32), [len(part) for part in by_view], axis=0)
    found.boxes += seen_in[:, [0, 1, 0, 1]]
    order = found.best_first()
    found, seen_in = found[order], seen_in[order]

    at_edge = np.abs(found.boxes - seen_in) <= 1 + SEAM * (query.tile or 0)
    is_inner_edge = seen_in != views[0]
    is_piece = (at_edge & is_inner_edge).any(axis=1)
    whole = _distinct(found[~is_piece], query)
    pieces = _join(found[is_piece][:MAX_PIECES], seen_in[is_piece][:MAX_PIECES], query)
    merged = Detections.concatenate([whole, _uncovered(pieces, whole, query)])
    return _distinct(merged[merged.best_first()], query)


def _distinct(found: Detections, query: Query) -> Detections:
    return found[suppress(found.boxes, groups(found, query), query.iou, None, query.nms_limit)]


def _join(pieces: Detections, seen_in: np.ndarray, query: Query) -> Detections:
    """One box round the pieces that different tiles saw of one object, with their best score."""
    other_tile = (seen_in[:, None] != seen_in).any(axis=2)
    same_class = groups(pieces, query)[:, None] == groups(pieces, query)
    i, j = np.nonzero(np.triu(same_class & other_tile))
    # What both tiles see, grown by a pixel so that tiles which only touch have something in common.
    low = np.tile(np.maximum(seen_in[i, :2], seen_in[j, :2]), 2) - 1
    high = np.tile(np.minimum(seen_in[i, 2:], seen_in[j, 2:]), 2) + 1
    reach = SEAM * (seen_in[:, 2:3] - seen_in[:, :1]) + 1
    grown = pieces.boxes + reach * [-1, -1, 1, 1]
    same_object = overlap(np.clip(grown[i], low, high), np.clip(grown[j], low, high)) > AGREE

    leader = np.arange(len(pieces))  # for each piece, the best one of its object
    for first, second in zip(i[same_object].tolist(), j[same_object].tolist(), strict=True):
        better, worse = sorted((leader[first], leader[second]))
        leader[leader == worse] = better
    boxes = pieces.boxes.copy()
    np.minimum.at(boxes[:, :2], leader, pieces.boxes[:, :2])
    np.maximum.at(boxes[:, 2:], leader, pieces.boxes[:, 2:])
    return Detections(pieces.class_ids, pieces.scores, boxes)[np.unique(leader)]


def _uncovered(pieces: Detections, whole: Detections, query: Query) -> Detections:
    """The pieces that lie in no whole box of their class, and in no larger piece that is kept."""

    def covers(outer: Detections, inner: Detections) -> tuple[np.ndarray, np.ndarray]:
        i, j = np.nonzero(groups(outer, query)[:, None] == groups(inner, query))
        inside = intersection(outer.boxes[i], inner.boxes[j]) >= COVERED * area(inner.boxes[j])
        return i[inside], j[inside]

    pieces = pieces[np.argsort(-area(pieces.boxes), kind="stable")]
    kept = np.ones(len(pieces), bool)
    kept[covers(whole, pieces)[1]] = False
    for outer, inner in zip(*covers(pieces, pieces), strict=True):
        if outer < inner and kept[outer]:
            kept[inner] = False
    return pieces[kept]
