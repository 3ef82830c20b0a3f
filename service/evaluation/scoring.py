"""One model's AP as COCO defines it, and its precision, recall and F1.

COCO's own scorers hold a record for every pair of picture and class. Here pictures are matched as
they come, and what is kept of them waits in temporary files. The tests compare the two.
"""

import math
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .datasets.annotation import is_counted
from .matching import IOUS, Group, Matches, match

MAX_DETECTIONS = 100  # that COCO's AP takes of one class in one picture
RECALLS = np.linspace(0, 1, 101)
CONFIDENCES = np.linspace(0, 1, 201)

_OUTCOME = np.dtype(
    [("class_id", "i4"), ("score", "f4"), ("hits", "u2"), ("ignored", "u2"), ("in_ap", "?")]
)


@dataclass(frozen=True)
class BestF1:
    """At IoU 0.5, of the detections that `--confidence` keeps if it is `confidence`."""

    confidence: float | None  # None if no detection is right
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Score:
    label: str
    objects: int
    precisions: np.ndarray  # by `IOUS`, then by `RECALLS`
    f1s: np.ndarray  # by `CONFIDENCES`
    best: BestF1

    @property
    def ap(self) -> float:
        return float(self.precisions.mean())

    @property
    def ap50(self) -> float:
        return float(self.precisions[0].mean())


class Entry(NamedTuple):
    """What a `Scorer` keeps of a group of pictures."""

    counted: np.ndarray  # the classes of its objects
    most_of_a_class: int  # in one picture
    outcomes: bytes
    matched: bytes  # a pickle of the group and its matches


def entry_for(group: Group) -> Entry:
    found, keys, matches = group.found, group.found_keys, match(group)
    outcomes = np.empty(len(found), _OUTCOME)
    outcomes["class_id"], outcomes["score"] = found.class_ids, found.scores
    outcomes["hits"], outcomes["ignored"] = matches.hits, matches.ignored
    outcomes["in_ap"] = True
    for key in np.flatnonzero(np.bincount(keys) > MAX_DETECTIONS):
        outcomes["in_ap"][np.flatnonzero(keys == key)[MAX_DETECTIONS:]] = False
    counted = is_counted(group.objects)
    most = int(np.bincount(group.object_keys[counted]).max(initial=0))
    classes = group.objects["class_id"][counted]
    return Entry(classes, most, outcomes.tobytes(), pickle.dumps((group, matches)))


class Scorer:
    def __init__(self, labels: Sequence[str], least_confidence: float) -> None:
        self.labels = labels
        self.most_of_a_class = 0  # objects in any one picture
        self._least_confidence = least_confidence
        self._objects = np.zeros(len(labels), np.int64)
        self._groups = 0
        self._outcomes = tempfile.TemporaryFile()  # noqa: SIM115
        self._matched = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, entry: Entry) -> None:
        """The next pictures'."""
        self._objects += np.bincount(entry.counted, minlength=len(self.labels))
        self.most_of_a_class = max(self.most_of_a_class, entry.most_of_a_class)
        self._outcomes.write(entry.outcomes)
        self._matched.write(entry.matched)
        self._groups += 1

    def scores(self) -> list[Score]:
        """All classes together, and then each class that has labelled objects.

        For all together, AP is the classes' mean, and F1 counts every box alike, as Darknet's does.
        """
        self._outcomes.seek(0)
        outcomes = np.frombuffer(self._outcomes.read(), _OUTCOME)
        classes = self._class_scores(outcomes)
        precisions = np.mean([one.precisions for one in classes], axis=0)
        return [self._score("all", outcomes, int(self._objects.sum()), precisions), *classes]

    def _class_scores(self, outcomes: np.ndarray) -> list[Score]:
        def of_class(class_id: int) -> Score:
            own, objects = outcomes.compress(class_ids == class_id), int(self._objects[class_id])
            precisions = _precisions(own.compress(own["in_ap"]), objects)
            return self._score(self.labels[class_id], own, objects, precisions)

        # A dense copy is several times as quick to search.
        class_ids = outcomes["class_id"].astype(np.min_scalar_type(len(self.labels)))
        return [of_class(class_id) for class_id in np.flatnonzero(self._objects).tolist()]

    def groups(self) -> Iterator[tuple[Group, Matches]]:
        self._matched.seek(0)
        return (pickle.load(self._matched) for _ in range(self._groups))

    def close(self) -> None:
        self._outcomes.close()
        self._matched.close()

    def _score(
        self, label: str, outcomes: np.ndarray, objects: int, precisions: np.ndarray
    ) -> Score:
        given = np.sort(outcomes["score"][outcomes["ignored"] & 1 == 0])
        right = np.sort(outcomes["score"][outcomes["hits"] & 1 == 1])

        def count_from(scores: np.ndarray, lowest: np.ndarray) -> np.ndarray:
            return len(scores) - np.searchsorted(scores, lowest.astype(np.float32))

        f1s = 2 * count_from(right, CONFIDENCES) / (count_from(given, CONFIDENCES) + objects)
        if not len(right):
            return Score(label, objects, precisions, f1s, BestF1(None, 0.0, 0.0, 0.0))
        # F1 peaks where a right detection has just come in. Of equal peaks the highest score wins.
        candidates = np.unique(right)[::-1]
        hits, kept = count_from(right, candidates), count_from(given, candidates)
        at_candidates = 2 * hits / (kept + objects)
        peak = int(at_candidates.argmax())
        dropped = float(given[-kept[peak] - 1]) if kept[peak] < len(given) else 0
        best = BestF1(
            confidence=_threshold(candidates[peak], max(dropped, self._least_confidence)),
            precision=float(hits[peak] / kept[peak]),
            recall=float(hits[peak] / objects),
            f1=float(at_candidates[peak]),
        )
        return Score(label, objects, precisions, f1s, best)


def _precisions(outcomes: np.ndarray, objects: int) -> np.ndarray:
    """For each IoU and recall, the best precision at that recall or more."""
    order = np.argsort(-outcomes["score"], kind="stable")
    # Most detections are false at every IoU. They count only through the ranks of the others.
    places = np.flatnonzero((outcomes["hits"] | outcomes["ignored"])[order])
    all_hits, ignored = outcomes["hits"][order[places]], outcomes["ignored"][order[places]]
    table = np.zeros((len(IOUS), len(RECALLS)))
    for bit, row in enumerate(table):
        ranks = (places + 1 - np.cumsum(ignored >> bit & 1, dtype=int))[all_hits >> bit & 1 == 1]
        hits = np.arange(1, len(ranks) + 1)
        envelope = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
        row[:] = np.append(envelope, 0)[np.searchsorted(hits / objects, RECALLS)]
    return table


def _threshold(kept: np.float32, dropped: float) -> float:
    """A short number just below `kept`, for `--confidence`, which keeps the scores above it."""
    below = float(np.nextafter(np.float32(kept), np.float32(0)))
    for decimals in range(3, 9):
        value = math.floor(below * 10**decimals) / 10**decimals
        if np.float32(value) >= np.float32(dropped):
            return value
    return below
