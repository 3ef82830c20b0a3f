"""YOLOX: a row for each cell, whose box is left undecoded unless the export asked otherwise."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ...conventions import Input, Suppression
from ...graph.outputs import DecodedBoxes, Level, write_offset_boxes
from .family import Description, Family, in_pixels, write_corners, write_scores
from .file import ForeignFile

INPUT = Input("corner", padding=114, sampling="opencv", bgr=True, white=255)
# Weights from before August 2021 have the same graph.
LEGACY_INPUT = replace(
    INPUT, bgr=False, white=1, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)
LAYOUT = "N x boxes x (5 + classes), with one box a cell"


def _strides(file: ForeignFile) -> tuple[int, ...]:
    shape, *others = file.outputs.values()
    if others or len(shape) != 3 or shape[2] < 6 or file.metadata.is_ultralytics:
        return ()
    return next((s for s in ((8, 16, 32), (8, 16, 32, 64)) if file.cells(s) == shape[1]), ())


def _is_decoded(file: ForeignFile) -> bool:
    """Centres in pixels reach across the picture. Offsets stay within a few cells."""
    (name,) = file.outputs
    return bool(np.abs(file.values[name][..., :2]).max() > max(file.width, file.height) / 4)


def _may_be_legacy(file: ForeignFile) -> bool:
    """Their input is 58 times smaller, so their first filters are that much longer than 0.1."""
    first = next((node for node in file.network.nodes if node.op_type == "Conv"), None)
    weights = file.network.constants.get(first.input[1]) if first else None
    if weights is None:
        return False
    return bool(np.square(weights, dtype=np.float64).sum() > len(weights))


def _is_certain(file: ForeignFile) -> bool:
    """YOLOv6 has the same rows, decoded with no Exp. YOLOv8's, if transposed, have a Softmax."""
    ((_, _, entries),) = file.outputs.values()
    if file.selects or "Softmax" in file.operators or "stride" in file.metadata.texts:
        return False
    if _may_be_legacy(file):
        return False
    if _is_decoded(file):
        return "Exp" in file.operators
    return entries > 6 or "Sigmoid" in file.operators


def _describe(file: ForeignFile, own: Input) -> Description:
    ((name, (_, count, entries)),) = file.outputs.items()
    graph = file.writer()
    boxes = graph.slice(name, 2, 0, 4)
    if _is_decoded(file):
        corners = write_corners(graph, boxes)
    else:
        parts, end = [], 0
        for stride in _strides(file):
            level = Level("", "", math.ceil(file.height / stride), math.ceil(file.width / stride))
            rows = graph.slice(boxes, 1, end, end := end + file.cells([stride]))
            corner, size = write_offset_boxes(graph, rows, level)
            fractions = graph.op("Concat", corner, graph.op("Add", corner, size), axis=2)
            parts.append(graph.op("Mul", fractions, np.tile(level.grid * stride, 2)))
        corners = graph.op("Concat", *parts, axis=1)
    scores, output = write_scores(graph, name, entries - 5), DecodedBoxes(count, entries - 5)
    reading = in_pixels(file, graph, corners, scores, output)
    return Description(own, reading, Suppression(one_label=True))


def _fits(file: ForeignFile) -> bool:
    return bool(_strides(file))


YOLOX = Family("yolox", LAYOUT, _fits, _is_certain, partial(_describe, own=INPUT))
YOLOX_LEGACY = Family(
    "yolox-legacy", LAYOUT, _fits, lambda file: False, partial(_describe, own=LEGACY_INPUT)
)
