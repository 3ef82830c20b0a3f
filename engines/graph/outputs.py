"""What a network's outputs hold, and the nodes that decode them into predictions.

A prediction is left, top, width and height as fractions of the input, then objectness, then each
class's probability. Its score for a class is that probability times the objectness.

The CPU and TensorRT run the nodes of `write`. A backend with a kernel for a kind of output reads
the description instead. A *map* is N x channels x rows x columns.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from yoloserve.plugins.graphs import Writer
from yoloserve.plugins.layers.yolo import MAX_LOG_SIZE, YoloLayer

PREDICTIONS = "yoloserve.predictions"  # unlike any name that a model's own file would use
# Where a model has no objectness, the best class's score stands in, so that NMS can pass over an
# empty box at a glance. Dividing by less than this would only magnify rounding errors.
LEAST_OBJECTNESS = 2.0**-10


@dataclass(frozen=True)
class Head:
    output: str
    layer: YoloLayer


@dataclass(frozen=True)
class AnchorHeads:
    """A map for each of Darknet's [yolo] layers. YOLOv5 and v7 have the same, with `newCoords`."""

    heads: tuple[Head, ...]
    kind: Literal["anchors"] = "anchors"

    @property
    def tensors(self) -> list[str]:
        return [head.output for head in self.heads]

    @property
    def classes(self) -> int:
        return self.heads[0].layer.numClasses

    @property
    def predictions(self) -> int:
        return sum(head.layer.predictions for head in self.heads)

    def write(self, graph: Writer) -> list[str]:
        return [
            head.layer.write(graph, head.output, out=f"{PREDICTIONS}{index}")
            for index, head in enumerate(self.heads)
        ]


@dataclass(frozen=True)
class Level:
    """The maps of one stride, in a head that has no anchors. Each cell proposes one box."""

    boxes: str
    classes: str  # logits
    rows: int
    columns: int
    objectness: str | None = None  # a logit

    @property
    def grid(self) -> np.ndarray:
        return np.array([self.columns, self.rows], np.float32)

    @property
    def cells(self) -> np.ndarray:
        """The column and row of each."""
        return np.indices((self.rows, self.columns), np.float32)[::-1].reshape(2, -1).T


@dataclass(frozen=True)
class _Levels:
    levels: tuple[Level, ...]
    classes: int
    heads: ClassVar[tuple[Head, ...]] = ()  # YoloLayer decodes none of it

    @property
    def tensors(self) -> list[str]:
        names = ((level.boxes, level.objectness, level.classes) for level in self.levels)
        return [name for some in names for name in some if name]

    @property
    def predictions(self) -> int:
        return sum(level.rows * level.columns for level in self.levels)


@dataclass(frozen=True)
class DistanceHeads(_Levels):
    """YOLOv8's and later. A box is the distances, in cells, from its cell's centre to its left,
    top, right and bottom. Each is the mean of a softmax over `bins` channels, or with one bin that
    channel itself."""

    bins: int
    kind: Literal["distances"] = "distances"

    def write(self, graph: Writer) -> list[str]:
        return [self._write(graph, level, index) for index, level in enumerate(self.levels)]

    def _write(self, graph: Writer, level: Level, index: int) -> str:
        distances = _by_cell(graph, level.boxes)
        if self.bins > 1:
            shares = graph.op("Softmax", graph.op("Reshape", distances, [0, -1, self.bins]), axis=2)
            means = graph.op("MatMul", shares, np.arange(self.bins, dtype=np.float32)[:, None])
            distances = graph.op("Reshape", means, [0, -1, 4])
        near, far = graph.slice(distances, 2, 0, 2), graph.slice(distances, 2, 2, 4)
        corner = graph.op("Div", graph.op("Sub", level.cells + 0.5, near), level.grid)
        size = graph.op("Div", graph.op("Add", near, far), level.grid)
        scores = graph.op("Sigmoid", _by_cell(graph, level.classes))
        best = graph.op("Max", graph.op("ReduceMax", scores, [2]), LEAST_OBJECTNESS)
        columns = (corner, size, best, graph.op("Div", scores, best))
        return graph.op("Concat", *columns, axis=2, out=f"{PREDICTIONS}{index}")


@dataclass(frozen=True)
class OffsetHeads(_Levels):
    """YOLOX's. A box is its centre's offset from its cell's corner, and the logarithms of its
    width and height, all in cells."""

    kind: Literal["offsets"] = "offsets"

    def write(self, graph: Writer) -> list[str]:
        return [self._write(graph, level, index) for index, level in enumerate(self.levels)]

    def _write(self, graph: Writer, level: Level, index: int) -> str:
        assert level.objectness
        corner, size = write_offset_boxes(graph, _by_cell(graph, level.boxes), level)
        logits = (level.objectness, level.classes)
        scores = (graph.op("Sigmoid", _by_cell(graph, name)) for name in logits)
        return graph.op("Concat", corner, size, *scores, axis=2, out=f"{PREDICTIONS}{index}")


def write_offset_boxes(graph: Writer, rows: str, level: Level) -> tuple[str, str]:
    """From N x cells x 4 of `OffsetHeads`, the boxes' top left corners and sizes."""
    centre = graph.op("Div", graph.op("Add", graph.slice(rows, 2, 0, 2), level.cells), level.grid)
    logarithms = graph.op("Min", graph.slice(rows, 2, 2, 4), MAX_LOG_SIZE)
    size = graph.op("Div", graph.op("Exp", logarithms), level.grid)
    return graph.op("Sub", centre, graph.op("Mul", size, 0.5)), size


def _by_cell(graph: Writer, name: str) -> str:
    """A map as N x cells x channels."""
    return graph.op("Transpose", graph.op("Reshape", name, [0, 0, -1]), perm=[0, 2, 1])


@dataclass(frozen=True)
class DecodedBoxes:
    """The network decodes for itself. It gives `boxes`, N x predictions x 1 x 4 corners as
    fractions, and `confs`, N x predictions x classes."""

    predictions: int
    classes: int
    kind: Literal["boxes"] = "boxes"
    heads: ClassVar[tuple[Head, ...]] = ()

    @property
    def tensors(self) -> list[str]:
        return ["boxes", "confs"]

    def write(self, graph: Writer) -> list[str]:
        boxes = graph.op("Reshape", "boxes", [0, 0, 4])
        corner = graph.slice(boxes, axis=2, start=0, end=2)
        size = graph.op("Sub", graph.slice(boxes, axis=2, start=2, end=4), corner)
        # `confs` include the objectness already, so it is 1 here.
        size_and_objectness = graph.op("Pad", size, [0, 0, 0, 0, 0, 1], 1.0)
        columns = (corner, size_and_objectness, "confs")
        return [graph.op("Concat", *columns, axis=2, out=f"{PREDICTIONS}0")]


Output = Annotated[
    AnchorHeads | DistanceHeads | OffsetHeads | DecodedBoxes, Field(discriminator="kind")
]


def raw_maps(output: Output) -> list[str]:
    """Those of its tensors that are safe in FP16, which boxes are not."""
    return [] if isinstance(output, DecodedBoxes) else output.tensors
