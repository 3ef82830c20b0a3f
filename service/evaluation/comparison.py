"""Scores one or several models on a dataset, a picture at a time."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..query import CONFIDENCE
from ..results import Detections, ImageResult
from .datasets import Dataset, Map
from .datasets.placing import ClassMap, Doubt, Labelled, place
from .mistakes import Review, review
from .scoring import MAX_DETECTIONS, Entry, Score, Scorer, entry_for

log = logging.getLogger(__name__)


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


class ScoredPicture(NamedTuple):
    entries: list[Entry]  # for each model
    doubt: Doubt | None
    error: str | None  # why it could not be read


def score_picture(
    picture: Labelled,
    results: Sequence[ImageResult],
    error: str | None,
    class_maps: Sequence[ClassMap],
) -> ScoredPicture:
    """With an `error` there are no results, and all its objects count as missed."""
    size = (results[0].width, results[0].height) if results else None
    objects, doubt = place(picture, size, class_maps)
    found = [one.detections for one in results] or [Detections.empty()] * len(objects)
    return ScoredPicture(list(map(entry_for, objects, found)), doubt, error)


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

    def add(self, picture: ScoredPicture) -> None:
        """The dataset's next."""
        for scorer, entry in zip(self._scorers.values(), picture.entries, strict=True):
            scorer.add(entry)
        if picture.doubt:
            self._dataset.remarks.warn(*picture.doubt)
        if picture.error is not None:
            log.error("%s: %s", self._dataset.files[self._added], picture.error)
            self._unreadable.add(self._added)
        self._added += 1

    def report(self, worst: int, spread: Map) -> Report:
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
            mistakes = review(
                scorer.pictures(), scorer.labels, confidence, worst, self._unreadable, spread
            )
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
