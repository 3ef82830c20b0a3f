"""YOLOv5, and YOLOv7 as `--grid` exports it: rows of centre, size, objectness and classes."""

from functools import partial

from yoloserve.plugins.graphs import attributes

from ...conventions import Input, Suppression
from ...graph.outputs import DecodedBoxes
from .family import Description, Family, in_pixels, write_corners, write_scores
from .file import ForeignFile

INPUT = Input("yolov5", padding=114, sampling="opencv")
LAYOUT = "N x boxes x (5 + classes), for RGB in 0..1"
ANCHORS = 3  # for each cell


def _fits(file: ForeignFile) -> bool:
    """Older exports give each head's raw values too, behind the rows."""
    shape, *others = file.outputs.values()
    if file.metadata.is_ultralytics or len(shape) != 3 or any(len(one) != 5 for one in others):
        return False
    _, count, entries = shape
    return entries > 5 and (count > entries or entries == 5 + len(file.labels))


def _is_either(file: ForeignFile) -> bool:
    (_, count, entries), *_ = file.outputs.values()
    if file.selects:
        return False
    if "stride" in file.metadata.texts and entries == 5 + len(file.labels):
        return True
    # Of rows of 6, the last value could be a class's number. No sigmoid makes one of those.
    return file.counts_boxes(count, entries, ANCHORS) and (
        entries > 6 or "Sigmoid" in file.operators
    )


def _is_yolov7(file: ForeignFile) -> bool:
    """It halves its maps by pooling, where YOLOv5 has only convolutions."""
    pools = (node for node in file.network.nodes if node.op_type == "MaxPool")
    halves = any(attributes(node).get("strides") == [2, 2] for node in pools)
    return _is_either(file) and halves and not file.labels


def _is_yolov5(file: ForeignFile) -> bool:
    """The two are read alike, unless there is one class. Only YOLOv5 has written `output0`."""
    (name, shape), *_ = file.outputs.items()
    is_settled = shape[2] > 6 or bool(file.labels) or name == "output0"
    return _is_either(file) and is_settled and not _is_yolov7(file)


def _describe(file: ForeignFile, trains_sole_class: bool) -> Description:
    """YOLOv7 leaves the probability of a sole class untrained, and scores by objectness alone."""
    (name, (_, count, entries)), *_ = file.outputs.items()
    graph, classes = file.writer(), entries - 5
    corners = write_corners(graph, graph.slice(name, 2, 0, 4))
    has_scores = classes > 1 or trains_sole_class
    scores = write_scores(graph, name, classes) if has_scores else graph.slice(name, 2, 4, 5)
    reading = in_pixels(file, graph, corners, scores, DecodedBoxes(count, classes))
    return Description(INPUT, reading, Suppression(one_label=True))


YOLOV5 = Family("yolov5", LAYOUT, _fits, _is_yolov5, partial(_describe, trains_sole_class=True))
YOLOV7 = Family("yolov7", LAYOUT, _fits, _is_yolov7, partial(_describe, trains_sole_class=False))
