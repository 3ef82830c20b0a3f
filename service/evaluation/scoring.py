"""One model's AP as COCO defines it, and its precision, recall and F1.

COCO's own scorers hold a record for every pair of picture and class. Here each picture is matched
as it comes, and what is kept of it waits in temporary files. The tests compare the two.
"""

import math
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..results import Detections
from .datasets.annotation import is_counted
from .matching import IOUS, Matches, match

MAX_DETECTIONS = 100  # that COCO's AP takes of one class in one picture
RECALLS = np.linspace(0, 1, 101)
CONFIDENCES = np.linspace(0, 1, 201)
BUFFER_BYTES = 1 << 20  # each write gives up the interpreter's lock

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


@dataclass(slots=True)
class Scored:
    """One picture."""

    objects: np.ndarray
    found: Detections
    matches: Matches


class Entry(NamedTuple):
    """What a `Scorer` keeps of one picture, in types that are quick to pickle."""

    counted: list[int]  # the classes of its objects
    most_of_a_class: int
    outcomes: bytes
    scored: bytes  # a pickle of its `Scored`


def entry_for(objects: np.ndarray, found: Detections) -> Entry:
    """A picture's labelled objects and detections, in pixels."""
    found = found[found.best_first()]
    matches = match(found, objects)
    counted = objects["class_id"][is_counted(objects)]
    outcomes = np.empty(len(found), _OUTCOME)
    outcomes["class_id"], outcomes["score"] = found.class_ids, found.scores
    outcomes["hits"], outcomes["ignored"] = matches.hits, matches.ignored
    outcomes["in_ap"] = True
    for class_id in np.flatnonzero(np.bincount(found.class_ids) > MAX_DETECTIONS):
        outcomes["in_ap"][np.flatnonzero(found.class_ids == class_id)[MAX_DETECTIONS:]] = False
    most, scored = int(np.bincount(counted).max(initial=0)), Scored(objects, found, matches)
    return Entry(counted.tolist(), most, outcomes.tobytes(), pickle.dumps(scored))


class Scorer:
    def __init__(self, labels: Sequence[str], least_confidence: float) -> None:
        self.labels = labels
        self.most_of_a_class = 0  # objects in any one picture
        self._least_confidence = least_confidence
        self._objects = [0] * len(labels)
        self._pictures = 0
        self._outcomes = tempfile.TemporaryFile(buffering=BUFFER_BYTES)  # noqa: SIM115
        self._details = tempfile.TemporaryFile(buffering=BUFFER_BYTES)  # noqa: SIM115

    def add(self, entry: Entry) -> None:
        """The next picture's."""
        for class_id in entry.counted:
            self._objects[class_id] += 1
        self.most_of_a_class = max(self.most_of_a_class, entry.most_of_a_class)
        self._outcomes.write(entry.outcomes)
        self._details.write(len(entry.scored).to_bytes(8) + entry.scored)
        self._pictures += 1

    def scores(self) -> list[Score]:
        """All classes together, and then each class that has labelled objects.

        For all together, AP is the classes' mean, and F1 counts every box alike, as Darknet's does.
        """
        self._outcomes.seek(0)
        outcomes = np.frombuffer(self._outcomes.read(), _OUTCOME)
        classes = self._class_scores(outcomes)
        precisions = np.mean([one.precisions for one in classes], axis=0)
        return [self._score("all", outcomes, sum(self._objects), precisions), *classes]

    def _class_scores(self, outcomes: np.ndarray) -> list[Score]:
        def of_class(class_id: int) -> Score:
            own, objects = outcomes.compress(class_ids == class_id), self._objects[class_id]
            precisions = _precisions(own.compress(own["in_ap"]), objects)
            return self._score(self.labels[class_id], own, objects, precisions)

        # A dense copy is several times as quick to search.
        class_ids = outcomes["class_id"].astype(np.min_scalar_type(len(self.labels)))
        return [of_class(class_id) for class_id in np.flatnonzero(self._objects).tolist()]

    def pictures(self) -> Iterator[bytes]:
        """The pickle of each one's `Scored`."""
        self._details.seek(0)
        read = self._details.read
        return (read(int.from_bytes(read(8))) for _ in range(self._pictures))

    def close(self) -> None:
        self._outcomes.close()
        self._details.close()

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
    all_hits, ignored = outcomes["hits"][order], outcomes["ignored"][order]
    table = np.zeros((len(IOUS), len(RECALLS)))
    for bit, row in enumerate(table):
        is_hit = all_hits[ignored >> bit & 1 == 0] >> bit & 1
        ranks = np.flatnonzero(is_hit) + 1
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
