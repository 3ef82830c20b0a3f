"""What a model gets wrong at one confidence: the confusion matrix, and the worst pictures."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..imaging.drawing import Mark, draw_marks, to_jpeg
from ..results import Box, Detections
from .datasets.annotation import is_counted
from .matching import IOUS, Group, Matches, equal_pairs, overlap
from .scoring import Scorer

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


class _Verdicts(NamedTuple):
    """Masks of a group's detections, and of its objects."""

    right: np.ndarray
    false: np.ndarray
    missed: np.ndarray


def review(scorer: Scorer, confidence: float, worst: int, unreadable: Collection[int]) -> Review:
    pairs, by_group = Counter[tuple[int, int]](), []
    for group, matches in scorer.groups():
        verdicts = _verdicts(group, matches, confidence)
        pairs.update(_pairs(group, verdicts))
        faulty = [group.found_pictures[verdicts.false], group.object_pictures[verdicts.missed]]
        by_group.append(np.bincount(np.concatenate(faulty), minlength=group.pictures))
    counts = np.concatenate(by_group)  # of each picture's mistakes
    counts[list(unreadable)] = 0
    most = np.argsort(-counts, kind="stable")[: min(worst, np.count_nonzero(counts))]
    ranked = sorted(_mistakes_in(set(most.tolist()), scorer, confidence), key=len, reverse=True)
    classes = sorted({class_id for pair in pairs for class_id in pair} - {BACKGROUND})
    places = {class_id: place for place, class_id in enumerate([*classes, BACKGROUND])}
    confusion = np.zeros((len(places), len(places)), np.int64)
    for (labelled, found), count in pairs.items():
        confusion[places[labelled], places[found]] = count
    names = [*(scorer.labels[class_id] for class_id in classes), "background"]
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


def _verdicts(group: Group, matches: Matches, confidence: float) -> _Verdicts:
    kept = (group.found.scores > np.float32(confidence)) & (matches.ignored & 1 == 0)
    is_right, is_missed = matches.objects >= 0, is_counted(group.objects)
    is_missed[matches.objects[kept & is_right]] = False
    return _Verdicts(kept & is_right, kept & ~is_right, is_missed)


def _mistakes_in(pictures: set[int], scorer: Scorer, confidence: float) -> Iterator[Mistakes]:
    first = 0
    for group, matches in scorer.groups():
        for index in sorted(pictures.intersection(range(first, first + group.pictures))):
            right, false, missed = _verdicts(group, matches, confidence)
            own = group.found_pictures == index - first
            objects = group.objects[missed & (group.object_pictures == index - first)]
            yield Mistakes(index, group.found[right & own], group.found[false & own], objects)
        first += group.pictures


def _pairs(group: Group, verdicts: _Verdicts) -> list[tuple[int, int]]:
    """Labelled and found class. A false box on a missed object is one mix-up, not two mistakes.

    Going down by score, each false box takes the free missed object that it overlaps most.
    """
    false, missed = group.found[verdicts.false], group.objects[verdicts.missed]
    box, target = equal_pairs(
        group.found_pictures[verdicts.false], group.object_pictures[verdicts.missed]
    )
    overlaps = overlap(false.boxes[box], missed["box"][target], crowd=False)
    near = np.flatnonzero(overlaps >= IOUS[0])
    order = near[np.lexsort((-overlaps[near], box[near]))]
    labelled, is_free = np.full(len(false), BACKGROUND), np.ones(len(missed), bool)
    for i, j in zip(box[order].tolist(), target[order].tolist(), strict=True):
        if labelled[i] == BACKGROUND and is_free[j]:
            labelled[i], is_free[j] = missed["class_id"][j], False
    return [
        *((class_id, class_id) for class_id in group.found.class_ids[verdicts.right].tolist()),
        *zip(labelled.tolist(), false.class_ids.tolist(), strict=True),
        *((class_id, BACKGROUND) for class_id in missed["class_id"][is_free].tolist()),
    ]
