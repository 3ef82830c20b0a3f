"""Matches one picture's detections to its labelled objects, by COCO's rules."""

from dataclasses import dataclass

import numpy as np

from ..imaging.nms import area, intersection
from ..results import Detections
from .datasets.annotation import is_counted

IOUS = np.linspace(0.5, 0.95, 10)
EVERY_IOU = (1 << len(IOUS)) - 1


@dataclass(slots=True)
class Matches:
    """An entry for each detection. `hits` and `ignored` have a bit for each of `IOUS`."""

    hits: np.ndarray
    ignored: (
        np.ndarray
    )  # it fell on a crowd or a difficult object, so it is neither right nor wrong
    objects: np.ndarray  # the index of the object that it hit at IoU 0.5, or -1


def match(found: Detections, objects: np.ndarray) -> Matches:
    """Going down by score, each detection takes the free object of its class that it overlaps most.

    The detections come best first. So dropping those below any score leaves the others' matches.
    """
    hits, ignored = np.zeros((2, len(found)), np.uint16)
    matches = Matches(hits, ignored, np.full(len(found), -1, np.int32))
    detection, target = np.nonzero(found.class_ids[:, None] == objects["class_id"])
    if not len(detection):
        return matches
    crowd, counted = objects["crowd"], is_counted(objects)
    overlaps = overlap(found.boxes[detection], objects["box"][target], crowd[target])
    reached = (1 << np.searchsorted(IOUS, overlaps, "right")) - 1
    # A counted object comes before an ignored one. Of two equal overlaps COCO takes the later.
    order = np.lexsort((-target, -overlaps, ~counted[target], detection))
    order = order[reached[order] > 0]

    unmatched, free = [EVERY_IOU] * len(found), [EVERY_IOU] * len(objects)
    for i, j, bits in zip(*(a[order].tolist() for a in (detection, target, reached)), strict=True):
        if not (bits := bits & unmatched[i] & free[j]):
            continue
        unmatched[i] &= ~bits
        if not crowd[j]:
            free[j] &= ~bits
        (hits if counted[j] else ignored)[i] |= bits
        if counted[j] and bits & 1:
            matches.objects[i] = j
    return matches


def overlap(found: np.ndarray, labelled: np.ndarray, crowd: np.ndarray | bool) -> np.ndarray:
    """IoU; for a crowd, the share of the detection that lies inside it."""
    found = found.astype(np.float64)
    shared = intersection(found, labelled)
    whole = np.where(crowd, area(found), area(found) + area(labelled) - shared)
    return np.divide(shared, whole, out=np.zeros_like(shared), where=whole > 0)
