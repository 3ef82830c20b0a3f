"""Scores one or several models on a dataset, a group of pictures at a time."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..query import CONFIDENCE
from ..results import Detections, ImageResult
from .datasets import Dataset
from .datasets.placing import ClassMap, Doubt, Labelled, place
from .matching import Group
from .mistakes import Review, review
from .scoring import MAX_DETECTIONS, Entry, Score, Scorer, entry_for

log = logging.getLogger(__name__)

# A group ends at the first of these. Its pairs of a detection and an object take memory, and its
# age holds up the progress bar.
GROUP_PICTURES, GROUP_PAIRS, GROUP_SECONDS = 128, 200_000, 0.2


@dataclass(frozen=True)
class ModelReport:
    name: str
    labels: Sequence[str]
    overall: Score
    classes: list[Score]
    review: Review  # at the confidence with the best F1


@dataclass(frozen=True)
class Report:
    dataset: Dataset
    unreadable: int
    models: list[ModelReport]

    @property
    def best(self) -> ModelReport:
        return max(self.models, key=lambda one: (one.overall.ap, one.overall.best.f1))


class Placed(NamedTuple):
    """One picture. The lists have an entry for each model."""

    objects: list[np.ndarray]
    found: list[Detections]
    doubt: Doubt | None
    error: str | None  # why it could not be read


class ScoredGroup(NamedTuple):
    entries: list[Entry]  # for each model
    doubts: list[Doubt]
    errors: list[str | None]  # for each picture


def place_picture(
    picture: Labelled,
    results: Sequence[ImageResult],
    error: Exception | None,
    class_maps: Sequence[ClassMap],
) -> Placed:
    """With an `error` there are no results, and all its objects count as missed."""
    size = (results[0].width, results[0].height) if results else None
    objects, doubt = place(picture, size, class_maps)
    found = [one.detections for one in results] or [Detections.empty()] * len(objects)
    return Placed(objects, found, doubt, str(error) if error else None)


def score_in_groups(pictures: Iterable[Placed]) -> Iterator[ScoredGroup]:
    group: list[Placed] = []
    pairs, due = 0, time.monotonic() + GROUP_SECONDS
    for picture in pictures:
        group.append(picture)
        pairs += len(picture.objects[0]) * max(map(len, picture.found))
        if len(group) >= GROUP_PICTURES or pairs >= GROUP_PAIRS or time.monotonic() >= due:
            yield _scored(group)
            group, pairs, due = [], 0, time.monotonic() + GROUP_SECONDS
    if group:
        yield _scored(group)


def _scored(pictures: Sequence[Placed]) -> ScoredGroup:
    objects = zip(*(one.objects for one in pictures), strict=True)
    found = zip(*(one.found for one in pictures), strict=True)
    return ScoredGroup(
        list(map(entry_for, map(Group.of, objects, found))),
        [one.doubt for one in pictures if one.doubt],
        [one.error for one in pictures],
    )


class Comparison:
    def __init__(
        self, dataset: Dataset, labels: Mapping[str, Sequence[str]], least_confidence: float
    ) -> None:
        """`labels` has each model's, by its name."""
        self._dataset = dataset
        self.class_maps = [dataset.class_map(own, name) for name, own in labels.items()]
        self._scorers = {name: Scorer(own, least_confidence) for name, own in labels.items()}
        self._least_confidence = least_confidence
        self._added = 0
        self._unreadable: set[int] = set()

    def add(self, group: ScoredGroup) -> None:
        """The dataset's next pictures."""
        for scorer, entry in zip(self._scorers.values(), group.entries, strict=True):
            scorer.add(entry)
        for doubt in group.doubts:
            self._dataset.remarks.warn(*doubt)
        for index, error in enumerate(group.errors, self._added):
            if error is not None:
                log.error("%s: %s", self._dataset.files[index], error)
                self._unreadable.add(index)
        self._added += len(group.errors)

    def report(self, worst: int) -> Report:
        self._dataset.remarks.flush()
        if (most := max(one.most_of_a_class for one in self._scorers.values())) > MAX_DETECTIONS:
            log.warning(
                "a picture has %d objects of one class, and COCO's AP takes only the best %d boxes "
                "of those. Precision, recall and F1 take all",
                *(most, MAX_DETECTIONS),
            )
        models = []
        for name, scorer in self._scorers.items():
            overall, *classes = scorer.scores()
            confidence = overall.best.confidence
            if confidence is None:
                confidence = max(CONFIDENCE, self._least_confidence)
            mistakes = review(scorer, confidence, worst, self._unreadable)
            models.append(ModelReport(name, scorer.labels, overall, classes, mistakes))
        return Report(self._dataset, len(self._unreadable), models)

    def close(self) -> None:
        for scorer in self._scorers.values():
            scorer.close()


def distinct_names(files: Sequence[Path]) -> list[str]:
    """Each model's stem or, where that is shared, as much of its path as differs."""
    stems = Counter(file.stem for file in files)
    names = []
    for file in files:
        namesakes = [other.parent for other in files if other.stem == file.stem]
        below = os.path.relpath(file, os.path.commonpath(namesakes))
        names.append(file.stem if stems[file.stem] == 1 else below)
    return names
