"""Gets the weak boxes that the tracker needs, and leaves the reported ones as `detect` gives them.

NMS goes down by score, so boxes that score lower than all reported ones cannot change those.
"""

from dataclasses import dataclass, replace

from ..imaging import tiling
from ..imaging.nms import class_thresholds
from ..query import MAX_DETECTIONS, Query
from ..results import Detections, ImageResult

WEAK = 0.1  # boxes from this score up keep tracks alive


@dataclass(slots=True)
class Boxes:
    strong: Detections  # what the user's query alone would have found
    weak: Detections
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
    # A weak piece at a tile's seam would be joined to a strong one, so tiles are merged anew.
    by_view = [
        view[view.scores > thresholds[view.class_ids]]
        for view in found.by_view or [found.detections]
    ]
    strong = tiling.merge(tiling.windows(found.width, found.height, query), by_view, query)
    weak = found.detections[found.detections.scores <= thresholds[found.detections.class_ids]]
    most = query.max_detections
    truncated = most is not None and max(map(len, [strong, *by_view])) > most
    return Boxes(strong[:most], weak, truncated)
