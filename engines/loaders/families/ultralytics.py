"""Ultralytics' YOLOv8, v9, v10, 11, 12 and 26, and WongKinYiu's YOLOv9.

A plain export has a column for each cell: centre, size, and each class's score. One that is end to
end, or has `nms=True`, has a row for each detection: corners, score and class.
"""

import logging
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from ...conventions import Input, Suppression
from ...errors import ModelError
from ...graph.outputs import DecodedBoxes
from .family import Description, Family, in_pixels, write_corners
from .file import ForeignFile, Reading
from .heads import find_heads

log = logging.getLogger(__name__)

INPUT = Input("ultralytics", padding=114, sampling="opencv")
USUAL_CLASSES = 80


def _has_columns(file: ForeignFile) -> bool:
    """YOLOv9's dual head gives two such tensors, of which the second is the main one."""
    shapes = list(file.outputs.values())
    if len(shapes) > 2 or len(set(shapes)) != 1 or len(shapes[0]) != 3:
        return False
    _, entries, count = shapes[0]
    if count == 6 and (file.selects or _is_said_to_select(file)):
        return False
    # There may be more classes than cells, but 6 values are rather a detection than 6 cells.
    has_cells = file.counts_boxes(count, min(entries, 6))
    return entries > 4 and (has_cells or entries == 4 + len(file.labels))


def _has_detections(file: ForeignFile) -> bool:
    shape, *others = file.outputs.values()
    return not others and len(shape) == 3 and shape[2] == 6


def _is_said_to_select(file: ForeignFile) -> bool:
    arguments = file.metadata.value("args")
    has_nms = isinstance(arguments, dict) and arguments.get("nms") is True
    return has_nms or file.metadata.value("end2end") is True


def _is_certain(file: ForeignFile) -> bool:
    if file.metadata.is_ultralytics:
        return True
    if _has_columns(file):
        (_, entries, count), *_ = file.outputs.values()
        return count > entries or entries == 4 + len(file.labels)  # else they could be rows
    return _heads_before_selection(file) is not None and _selection(file) is not None


def _describe(file: ForeignFile) -> Description:
    # YOLOv9 has the metadata and the pre-processing of YOLOv5, whose code it grew from.
    is_yolov9 = bool(file.labels) and not file.metadata.is_ultralytics
    own = replace(INPUT, fit="yolov5") if is_yolov9 else INPUT
    *_, name = file.outputs
    if _has_columns(file):
        reading, heads = _either_kind_of_box(file, name)
        return Description(own, reading, Suppression(one_label=True), heads)
    heads, selection = _heads_before_selection(file), _selection(file)
    reading = _detections(file, name, heads.output.classes if heads else len(file.labels))
    if heads and selection:
        return Description(own, reading, selection, heads)
    return Description(own, reading, Suppression(iou=1))


def _columns(file: ForeignFile, name: str, are_corners: bool) -> Reading:
    graph, (_, entries, count) = file.writer(), file.values[name].shape
    rows = graph.op("Transpose", name, perm=[0, 2, 1])
    boxes, scores = graph.slice(rows, 2, 0, 4), graph.slice(rows, 2, 4, entries)
    corners = boxes if are_corners else write_corners(graph, boxes)
    return in_pixels(file, graph, corners, scores, DecodedBoxes(count, entries - 4))


def _either_kind_of_box(file: ForeignFile, name: str) -> tuple[Reading, Reading | None]:
    """A head that feeds a selection gives corners. The raw maps show which kind this one has."""
    readings = [_columns(file, name, are_corners) for are_corners in (False, True)]
    for reading in readings:
        if heads := find_heads(file, reading):
            return reading, heads
    return readings[0], None


def _heads_before_selection(file: ForeignFile) -> Reading | None:
    """The selection is left to our NMS, as no CUDA graph can hold one of a varying size."""
    grids = {values.shape[1:] for values in file.maps_behind(file.network.outputs).values()}
    cells = sum(rows * columns for rows, columns in grids)
    for node in file.joins:
        shape, parts = file.values[node.output[0]].shape, len(node.input)
        may_be = parts == 2 and len(shape) == 3 and shape[1] > 4 and shape[2] == cells
        if may_be and (heads := _either_kind_of_box(file, node.output[0])[1]):
            return heads
    return None


def _selection(file: ForeignFile) -> Suppression | None:
    """What the end of the graph does, if that is one of the exporter's two ways."""
    ((_, most, _),) = file.outputs.values()
    nodes = {node.op_type: node for node in file.ending(file.network.outputs)}
    if "NonMaxSuppression" not in nodes:
        found = Suppression(one_label="ArgMax" in nodes, iou=1, most=most)
        return found if "TopK" in nodes else None
    known, nms = {**file.network.constants, **file.values}, nodes["NonMaxSuppression"]
    names = [*nms.input[3:4], *(nodes["Greater"].input[1:] if "Greater" in nodes else ())]
    if len(names) != 2 or not all(name in known for name in names):
        return None
    iou, confidence = (known[name].item() for name in names)
    # It keeps the classes apart by moving each box by its class's number.
    by_class = any(node.op_type == "ArgMax" for node in file.ending(nms.input[:1]))
    return Suppression(True, iou=iou, agnostic=not by_class, confidence=confidence, most=most)


def _detections(file: ForeignFile, name: str, classes: int) -> Reading:
    found = file.values[name][..., 5]
    if not classes:
        classes = USUAL_CLASSES
        log.warning("%s does not say how many classes it has; taking %d", file.path, classes)
    if not np.isin(found, np.arange(classes)).all():
        raise ModelError(
            f"{file}, whose last column should be a class from 0 to {classes - 1}, and holds "
            f"{np.setdiff1d(found, np.arange(classes))[0]:g}. It is not of the family ultralytics."
        )
    graph = file.writer()
    is_own = graph.op("Equal", graph.slice(name, 2, 5, 6), np.arange(classes, dtype=np.float32))
    one_hot = graph.op("Cast", is_own, to=TensorProto.FLOAT)
    scores = graph.op("Mul", one_hot, graph.slice(name, 2, 4, 5))
    output = DecodedBoxes(found.shape[1], classes)
    return in_pixels(file, graph, graph.slice(name, 2, 0, 4), scores, output)


ULTRALYTICS = Family(
    "ultralytics",
    "YOLOv8 and later: N x (4 + classes) x boxes, or N x boxes x 6 if end to end or with NMS",
    fits=lambda file: _has_columns(file) or _has_detections(file),
    is_certain=_is_certain,
    describe=_describe,
)
