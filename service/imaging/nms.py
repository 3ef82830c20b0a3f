"""From predictions to detections, as the model's framework does it. The GPU gives the same."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from yoloserve.engines.conventions import Suppression
from yoloserve.engines.model import Model

from ..query import Query
from ..results import Detections
from .resize import placement

MAX_CANDIDATES = 1 << 18  # pairs of box and class; beyond that the lowest scores are left out
LARGEST = 1e15  # a box beyond this, or with a NaN, is dropped
CHUNK = 256


def select_detections(
    predictions: np.ndarray, model: Model, width: int, height: int, query: Query
) -> Detections:
    """Threshold and suppress a runner's predictions for a picture of that size. Best first."""
    own = model.suppression
    query, most = within_limits(query, own)
    candidates = _candidates(predictions, len(model.labels), query, own.one_label)
    # Darknet suppresses in fractions of the picture, which matters to DIoU.
    outer = np.array([model.width, model.height] * 2, np.float32)
    place = placement(model, width, height)
    origin, span = np.array([place[4:6] * 2, place[6:] * 2], np.float32)
    corners = (candidates.boxes * outer - origin) / span
    kept = suppress(corners, groups(candidates, query), query.iou, own.beta, most)
    pixels = np.clip(corners[kept], 0, 1) * [width, height, width, height]
    return Detections(
        candidates.class_ids[kept], candidates.scores[kept], pixels.astype(np.float32)
    )


@lru_cache(256)
def within_limits(query: Query, own: Suppression) -> tuple[Query, int | None]:
    """The query under the limits that were exported with a model, and how many boxes to keep."""
    # A model that needs no NMS still gives one object several labels, so `agnostic` brings NMS in.
    iou = query.iou if own.iou is None or (own.iou == 1 and query.agnostic) else own.iou
    by_class = tuple((key, max(value, own.confidence)) for key, value in query.class_confidence)
    query = replace(
        query,
        confidence=max(query.confidence, own.confidence),
        class_confidence=by_class,
        iou=iou,
        agnostic=query.agnostic or own.agnostic,
    )
    return query, min(filter(None, (query.nms_limit, own.most)), default=None)


@lru_cache(256)
def class_thresholds(query: Query, classes: int) -> np.ndarray:
    """The score that each class must exceed. It is infinite for a class that is not wanted."""
    thresholds = np.full(classes, query.confidence, np.float32)
    for class_id, confidence in query.class_confidence:
        thresholds[class_id] = confidence
    if query.classes is not None:
        thresholds[~np.isin(np.arange(classes), query.classes)] = np.inf
    thresholds.flags.writeable = False  # callers share it
    return thresholds


def groups(found: Detections, query: Query) -> np.ndarray:
    """A number for each detection. Only those with the same number can be the same object."""
    return np.zeros_like(found.class_ids) if query.agnostic else found.class_ids


def _candidates(predictions: np.ndarray, classes: int, query: Query, one_label: bool) -> Detections:
    """Each pair of box and class above its threshold, best first, in fractions of the input."""
    likely = predictions[predictions[:, 4] > np.float32(query.lowest_confidence)]
    likely = likely[(np.abs(likely[:, :4]) < LARGEST).all(axis=1)]
    corner, size, objectness, probabilities = np.split(likely, [2, 4, 5], axis=1)
    wanted = np.arange(classes) if query.classes is None else np.array(query.classes, int)
    with np.errstate(invalid="ignore", over="ignore"):
        table = objectness * probabilities[:, wanted]
    passes = table > class_thresholds(query, classes)[wanted]
    if one_label:  # of all the classes, so that a box of an unwanted one gets no second label
        passes &= wanted == np.fmax(probabilities, 0).argmax(axis=1)[:, None]
    box, column = np.nonzero(passes)
    scores = np.minimum(table[box, column], 1)
    order = np.argsort(-scores, kind="stable")[:MAX_CANDIDATES]
    corners = np.hstack([corner, corner + size])
    return Detections(wanted[column[order]], scores[order], corners[box[order]])


def suppress(
    corners: np.ndarray, classes: np.ndarray, limit: float, beta: float | None, most: int | None
) -> np.ndarray:
    """The indices that survive greedy NMS within each class. The boxes come best first.

    Going down by score across all classes, the work can end as soon as `most` are kept.
    """

    def clashes(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        i, j = np.nonzero((classes[first, None] == classes[second]) & (first[:, None] < second))
        hit = overlap(corners[first[i]], corners[second[j]], beta) > np.float32(limit)
        return i[hit], j[hit]

    kept = np.empty(0, np.intp)
    for start in range(0, len(corners), CHUNK):
        chunk = np.arange(start, min(start + CHUNK, len(corners)))
        chunk = np.delete(chunk, clashes(kept, chunk)[1])
        alive = [True] * len(chunk)
        for better, worse in zip(*(side.tolist() for side in clashes(chunk, chunk)), strict=True):
            if alive[better]:
                alive[worse] = False
        kept = np.concatenate([kept, chunk[np.array(alive, bool)]])
        if most is not None and len(kept) >= most:
            break
    return kept[:most]


def overlap(a: np.ndarray, b: np.ndarray, beta: float | None = None) -> np.ndarray:
    """IoU of corners, less DIoU's distance term if there is a `beta`."""
    shared = intersection(a, b)
    iou = _ratio(shared, area(a) + area(b) - shared)
    if beta is None:
        return iou
    hull = np.maximum(a[..., 2:], b[..., 2:]) - np.minimum(a[..., :2], b[..., :2])
    apart = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    return iou - _ratio((apart**2).sum(-1), (hull**2).sum(-1)) ** beta


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """One side at a time, as NumPy is several times slower over a last axis of length 2."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
