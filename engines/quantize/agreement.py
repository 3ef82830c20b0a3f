"""How alike two models' detections are, from 0 to 1."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

COUNTED = 0.1  # a detection counts if either model gives it this score
WEAKEST = COUNTED / 2  # so weaker ones are needed too, as partners
PARTNER_IOU = 0.5


class Found(Protocol):
    """The detections in one picture, best first."""

    class_ids: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray  # N x 4: x1, y1, x2, y2


def agreement(pictures: Iterable[tuple[Found, Found]]) -> float:
    """The score that both models give, as a share of the score that either gives.

    A pair of partners shares its lower score times its IoU, out of its higher score. A detection
    with no partner shares none of its score. So a lost box, a false one, a moved one and a changed
    score all lower it, each by its weight, and no threshold makes it jump.
    """
    shared = total = 0.0
    for expected, actual in pictures:
        for first, second, iou in _pairs(expected, actual):
            if max(first, second) > COUNTED:
                shared += min(first, second) * iou
                total += max(first, second)
    return float(shared / total) if total else 1.0


def _pairs(expected: Found, actual: Found) -> Iterable[tuple[float, float, float]]:
    """Two scores and an IoU. A detection with no partner is paired with a score of 0."""
    is_free = np.ones(len(actual.scores), bool)
    for class_id, score, box in zip(
        expected.class_ids, expected.scores, expected.boxes, strict=True
    ):
        ious = _ious(box, actual.boxes) * (is_free & (actual.class_ids == class_id))
        if ious.max(initial=0) > PARTNER_IOU:
            partner = ious.argmax()
            is_free[partner] = False
            yield float(score), float(actual.scores[partner]), float(ious[partner])
        else:
            yield float(score), 0, 0
    for score in actual.scores[is_free]:
        yield 0, float(score), 0


def _ious(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    common = np.maximum(sides, 0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - common
    # Two boxes that were clipped to nothing have no area, and yet may be the same.
    return np.where((others == box).all(axis=1), 1, common / np.maximum(union, 1e-9))
