"""Compares rows of class, score and corners."""

import numpy as np

from yoloserve.service.imaging.nms import overlap
from yoloserve.service.results import Detections


def rows_of(result):
    """From a `Result`, from `Detections`, or from one image of a JSON reply."""
    if isinstance(result, Detections):
        found = np.column_stack([result.class_ids, result.scores, result.boxes])
    elif isinstance(result, dict):
        found = [[d["class_id"], d["confidence"], *d["box"].values()] for d in result["detections"]]
    else:
        found = [[d.class_id, d.confidence, *vars(d.box).values()] for d in result.detections]
    return np.array(found, float).reshape(-1, 6)


def _pairs(expected, actual, score):
    a, b = np.reshape(expected, (-1, 1, 6)), np.reshape(actual, (1, -1, 6))
    return a, b, (a[..., 0] == b[..., 0]) & (np.abs(a[..., 1] - b[..., 1]) <= score)


def strict_misses(expected, actual, score=0.002, pixels=0.5):
    """Rows on either side with no partner whose score and corners are that close."""
    a, b, alike = _pairs(expected, actual, score)
    alike &= (np.abs(a[..., 2:] - b[..., 2:]) <= pixels).all(axis=2)
    return int((~alike.any(axis=1)).sum() + (~alike.any(axis=0)).sum())


def partnered(expected, actual, score=0.02):
    """Expected rows with a partner of the same class, IoU over 0.9 and a score that close."""
    a, b, alike = _pairs(expected, actual, score)
    return int((alike & (overlap(a[..., 2:], b[..., 2:]) > 0.9)).any(axis=1).sum())
