"""Matches detections to labelled objects, by COCO's rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..imaging.nms import area, intersection
from ..results import Detections
from .datasets.annotation import is_counted, unpack

IOUS = np.linspace(0.5, 0.95, 10)
EVERY_IOU = (1 << len(IOUS)) - 1


@dataclass(slots=True)
class Group:
    """Several pictures in one set of arrays, as NumPy's calls cost more than one picture's work."""

    pictures: int
    objects: np.ndarray
    object_pictures: np.ndarray  # for each object, its picture's place in the group
    found: Detections  # picture by picture, and best first
    found_pictures: np.ndarray

    @classmethod
    def of(cls, objects: Sequence[np.ndarray], found: Sequence[Detections]) -> "Group":
        """Each picture's labelled objects and detections, in pixels."""
        places = np.arange(len(objects), dtype=np.int32)
        return cls(
            len(objects),
            unpack(b"".join([own.tobytes() for own in objects])),
            places.repeat(list(map(len, objects))),
            Detections.concatenate([own[own.best_first()] for own in found]),
            places.repeat(list(map(len, found))),
        )

    @property
    def found_keys(self) -> np.ndarray:
        """A number for each detection, which stands for its class and its picture."""
        return self.found.class_ids * self.pictures + self.found_pictures

    @property
    def object_keys(self) -> np.ndarray:
        return self.objects["class_id"].astype(np.intp) * self.pictures + self.object_pictures


@dataclass(slots=True)
class Matches:
    """An entry for each detection. `hits` and `ignored` have a bit for each of `IOUS`."""

    hits: np.ndarray
    ignored: (
        np.ndarray
    )  # it fell on a crowd or a difficult object, so it is neither right nor wrong
    objects: np.ndarray  # the index of the object that it hit at IoU 0.5, or -1


def match(group: Group) -> Matches:
    """Going down by score, each detection takes the free object of its class that it overlaps most.

    The detections come best first. So dropping those below any score leaves the others' matches.
    """
    found, objects = group.found, group.objects
    hits, ignored = np.zeros((2, len(found)), np.uint16)
    matches = Matches(hits, ignored, np.full(len(found), -1, np.int32))
    detection, target = equal_pairs(group.found_keys, group.object_keys)
    crowd, counted = objects["crowd"], is_counted(objects)
    overlaps = overlap(found.boxes[detection], objects["box"][target], crowd[target])
    reached = (1 << np.searchsorted(IOUS, overlaps, "right")) - 1
    # A counted object comes before an ignored one. Of two equal overlaps COCO takes the later.
    near = np.flatnonzero(reached)
    order = near[
        np.lexsort([key[near] for key in (-target, -overlaps, ~counted[target], detection)])
    ]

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


def equal_pairs(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.nonzero(one[:, None] == other)`, without a table of all the pairs."""
    order = np.argsort(other, kind="stable")
    starts, ends = (np.searchsorted(other[order], one, side) for side in ("left", "right"))
    counts = ends - starts
    first = np.repeat(np.arange(len(one)), counts)
    return first, order[np.arange(len(first)) + (ends - counts.cumsum())[first]]


def overlap(found: np.ndarray, labelled: np.ndarray, crowd: np.ndarray | bool) -> np.ndarray:
    """IoU; for a crowd, the share of the detection that lies inside it."""
    found = found.astype(np.float64)
    shared = intersection(found, labelled)
    whole = np.where(crowd, area(found), area(found) + area(labelled) - shared)
    return np.divide(shared, whole, out=np.zeros_like(shared), where=whole > 0)
