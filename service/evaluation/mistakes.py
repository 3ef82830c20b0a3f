"""What a model gets wrong at one confidence: the confusion matrix, and the worst pictures."""

import heapq
import pickle
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import tee
from operator import itemgetter

import numpy as np

from ..imaging.drawing import Mark, draw_marks, to_jpeg
from ..results import Box, Detections
from .datasets import Map
from .datasets.annotation import is_counted
from .matching import IOUS, overlap
from .scoring import Scored

BACKGROUND = -1
GREEN, RED, YELLOW = (60, 220, 110), (245, 60, 60), (245, 220, 60)


@dataclass(frozen=True)
class Mistakes:
    """One picture's, at IoU 0.5."""

    index: int
    right: Detections
    false: Detections
    missed: np.ndarray  # labelled objects

    def __len__(self) -> int:
        return len(self.false) + len(self.missed)


@dataclass(frozen=True)
class Review:
    confidence: float
    labels: list[str]  # the classes that were labelled or found, and then "background"
    confusion: np.ndarray  # a row for each labelled class, and a column for each found one
    worst: list[Mistakes]  # the picture with the most comes first


def review(
    pictures: Iterable[bytes],
    labels: Sequence[str],
    confidence: float,
    worst: int,
    unreadable: Container[int],
    spread: Map = map,
) -> Review:
    """`pictures` are those of a `Scorer`."""
    pairs = Counter[tuple[int, int]]()

    def with_mistakes() -> Iterable[tuple[int, int, bytes]]:
        behind, ahead = tee(pictures)
        for index, (count, own) in enumerate(spread(partial(_summary, confidence), ahead)):
            pairs.update(own)
            picture = next(behind)
            if count and index not in unreadable:
                yield count, index, picture

    most = heapq.nlargest(worst, with_mistakes(), key=itemgetter(0))
    ranked = [_mistakes(index, picture, confidence) for _, index, picture in most]
    classes = sorted({class_id for pair in pairs for class_id in pair} - {BACKGROUND})
    places = {class_id: place for place, class_id in enumerate([*classes, BACKGROUND])}
    confusion = np.zeros((len(places), len(places)), np.int64)
    for (labelled, found), count in pairs.items():
        confusion[places[labelled], places[found]] = count
    names = [*(labels[class_id] for class_id in classes), "background"]
    return Review(confidence, names, confusion, ranked)


def draw_mistakes(picture: np.ndarray, mistakes: Mistakes, labels: Sequence[str]) -> bytes:
    """A JPEG with the missed objects in yellow, the false boxes in red and the right in green."""
    marks = [
        Mark(Box(*one["box"].tolist()), [f"missed {labels[one['class_id']]}"], YELLOW)
        for one in mistakes.missed
    ]
    for prefix, ink, found in (("false ", RED, mistakes.false), ("", GREEN, mistakes.right)):
        marks += [
            Mark(Box(*box), [f"{prefix}{labels[class_id]} {score:.2f}"], ink)
            for class_id, score, box in found.to_list()
        ]
    return to_jpeg(draw_marks(picture, marks))


def _summary(confidence: float, pickled: bytes) -> tuple[int, list[tuple[int, int]]]:
    mistakes = _mistakes(0, pickled, confidence)
    return len(mistakes), _pairs(mistakes)


def _mistakes(index: int, pickled: bytes, confidence: float) -> Mistakes:
    picture: Scored = pickle.loads(pickled)
    found, matches = picture.found, picture.matches
    kept = (found.scores > np.float32(confidence)) & (matches.ignored & 1 == 0)
    is_right = matches.objects >= 0
    is_missed = is_counted(picture.objects)
    is_missed[matches.objects[kept & is_right]] = False
    right, false = found[kept & is_right], found[kept & ~is_right]
    return Mistakes(index, right, false, picture.objects[is_missed])


def _pairs(mistakes: Mistakes) -> list[tuple[int, int]]:
    """Labelled and found class. A false box on a missed object is one mix-up, not two mistakes."""
    false, missed = mistakes.false, mistakes.missed
    pairs = [(class_id, class_id) for class_id in mistakes.right.class_ids.tolist()]
    is_free = np.ones(len(missed), bool)
    for class_id, box in zip(false.class_ids.tolist(), false.boxes, strict=True):
        labelled = BACKGROUND
        if is_free.any():
            overlaps = np.where(is_free, overlap(box, missed["box"], crowd=False), 0)
            if overlaps[nearest := overlaps.argmax()] >= IOUS[0]:
                labelled, is_free[nearest] = int(missed["class_id"][nearest]), False
        pairs.append((labelled, class_id))
    return pairs + [(class_id, BACKGROUND) for class_id in missed["class_id"][is_free].tolist()]
