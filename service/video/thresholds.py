"""Gets the weak boxes that the tracker needs, and leaves the reported ones as `detect` gives them.

NMS goes down by score, so boxes that score lower than all reported ones cannot change those.
"""

from dataclasses import dataclass, replace
from itertools import compress

from ..imaging import tiling
from ..imaging.nms import class_thresholds
from ..query import MAX_DETECTIONS, Query
from ..results import ImageResult
from .track import Row

WEAK = 0.1  # boxes from this score up keep tracks alive


@dataclass(slots=True)
class Boxes:
    strong: list[Row]  # what the user's query alone would have found
    weak: list[Row]
    truncated: bool  # `max_detections` has left strong ones out


def with_weak_boxes(query: Query) -> Query:
    """The query to detect with."""

    def lowered(threshold: float) -> float:
        # Across classes, a weak person of 0.5 could suppress a reported car of 0.4.
        could_suppress = query.agnostic and threshold > query.lowest_confidence
        return threshold if could_suppress else min(threshold, WEAK)

    most = query.max_detections
    if most and query.class_confidence:  # and it could take that car's place in the list
        most += MAX_DETECTIONS
    return replace(
        query,
        confidence=lowered(query.confidence),
        class_confidence=tuple((kind, lowered(value)) for kind, value in query.class_confidence),
        max_detections=most,
    )


def split(found: ImageResult, query: Query, classes: int) -> Boxes:
    """`found` is the result of `with_weak_boxes(query)`."""
    thresholds = class_thresholds(query, classes)
    # A single view has one more than `max_detections`, if there are more.
    every = found.by_view[0] if len(found.by_view) == 1 else found.detections
    rows, is_strong = every.to_list(), (every.scores > thresholds[every.class_ids]).tolist()
    weak = [row for row, keep in zip(rows, is_strong, strict=True) if not keep]
    strong = list(compress(rows, is_strong))
    longest = len(strong)
    if len(found.by_view) > 1:
        # A weak piece at a tile's seam would be joined to a strong one, so tiles are merged anew.
        by_view = [view[view.scores > thresholds[view.class_ids]] for view in found.by_view]
        windows = tiling.windows(found.width, found.height, query)
        strong = tiling.merge(windows, by_view, query).to_list()
        longest = max(len(strong), *map(len, by_view))
    most = query.max_detections
    return Boxes(strong[:most], weak, truncated=most is not None and longest > most)
