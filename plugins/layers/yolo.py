import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto
from pydantic import Field, PositiveInt

from ..cuda import Tensor, kernels
from ..graphs import Writer
from .layer import FLOAT32, Layer, Shapes, fits

THREADS = 256
CELLS = 32  # of the grid, that one block decodes
MAX_LOG_SIZE = 20.0  # keeps a box's area finite in FP32


class YoloLayer(Layer):
    """Turns a head's raw output into predictions: left, top, width, height, objectness, classes."""

    name = "YoloLayer_TRT"
    source = Path(__file__).with_suffix(".cu")

    yoloWidth: PositiveInt
    yoloHeight: PositiveInt
    numAnchors: PositiveInt
    numClasses: PositiveInt
    inputMultiplier: PositiveInt
    anchors: tuple[float, ...]
    scaleXY: float = 1.0
    newCoords: int = Field(default=0, ge=0, le=1)
    allClasses: int = Field(default=0, ge=0, le=1)
    channelsLast: int = Field(default=0, ge=0, le=1)  # the input is N x H x W x `pitch`

    def model_post_init(self, context: object) -> None:
        wanted, given = 2 * self.numAnchors, len(self.anchors)
        self.require(
            given == wanted, f"field anchors has {given} values; numAnchors needs {wanted}"
        )

    @property
    def predictions(self) -> int:
        """How many boxes the head proposes for a picture."""
        return self.numAnchors * self.yoloHeight * self.yoloWidth

    @property
    def channels(self) -> int:
        return self.numAnchors * (5 + self.numClasses)

    @property
    def pitch(self) -> int:
        """The channels of an input that has them last, which are padded to a multiple of 8."""
        return 8 * math.ceil(self.channels / 8)

    def to_channels_last(self) -> "YoloLayer":
        return self.from_fields(self.fields() | {"channelsLast": 1})

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        grid = (self.yoloHeight, self.yoloWidth)
        wanted = (-1, *grid, self.pitch) if self.channelsLast else (-1, self.channels, *grid)
        self.require(
            fits(shapes[0], wanted),
            f"the input is {shapes[0]}; numAnchors, numClasses, yoloHeight and yoloWidth "
            f"need {wanted}",
        )

    def result_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        # Behind the box and objectness come all probabilities, or the best class and its own.
        entries = 5 + (self.numClasses if self.allClasses else 2)
        return shape[0], self.predictions * entries, 1, 1

    def result_type(self, dtype: np.dtype) -> np.dtype:
        return FLOAT32

    def constants(self) -> Sequence[float]:
        """The anchors as fractions of the network's input."""
        size = np.array([self.yoloWidth, self.yoloHeight]) * self.inputMultiplier
        return (np.reshape(self.anchors, (-1, 2)) / size).ravel().tolist()

    def enqueue(
        self,
        inputs: Sequence[Tensor],
        output: Tensor,
        workspace: int,
        stream: int,
        threshold: Tensor | None = None,
    ) -> None:
        """A box whose objectness does not exceed `threshold` may get no class probabilities."""
        (x,) = inputs
        tiles = kernels.blocks(self.yoloWidth * self.yoloHeight, CELLS)
        name, threads = ("yolo_all", THREADS) if self.allClasses else ("yolo_best", CELLS)
        grid = (x.shape[0] * self.numAnchors * tiles,)
        arguments = (
            x,
            output,
            self.on_device,
            self.yoloWidth,
            self.yoloHeight,
            self.numAnchors,
            self.numClasses,
            self.scaleXY,
            self.newCoords,
            self.pitch if self.channelsLast else 0,
            threshold.address if threshold else 0,
        )
        module = kernels.load(self.source, x.dtype)
        module.launch(name, arguments, grid=grid, threads=threads, stream=stream)

    def expand(self, graph: Writer, *inputs: str) -> None:
        entries, grid = 5 + self.numClasses, np.array([self.yoloWidth, self.yoloHeight])
        (x,) = inputs
        if self.channelsLast:
            x = graph.op(
                "Transpose", graph.slice(x, axis=3, start=0, end=self.channels), perm=[0, 3, 1, 2]
            )
        x = graph.op("Reshape", x, [0, self.numAnchors, entries, -1])
        x = graph.op("Transpose", x, perm=[0, 1, 3, 2])
        centre = graph.slice(x, axis=3, start=0, end=2)
        size = graph.slice(x, axis=3, start=2, end=4)
        scores = graph.slice(x, axis=3, start=4, end=entries)
        anchors = np.array(self.constants(), np.float32).reshape(1, -1, 1, 2)
        if self.newCoords:
            size = graph.op("Mul", graph.op("Mul", size, size), 4 * anchors)
        else:
            centre, scores = graph.op("Sigmoid", centre), graph.op("Sigmoid", scores)
            size = graph.op("Mul", graph.op("Exp", graph.op("Min", size, MAX_LOG_SIZE)), anchors)
        cells = np.indices((self.yoloHeight, self.yoloWidth))[::-1].reshape(2, -1).T
        origins = ((cells - (self.scaleXY - 1) / 2) / grid).astype(np.float32)
        centre = graph.op("Mul", centre, (self.scaleXY / grid).astype(np.float32))
        corner = graph.op("Sub", graph.op("Add", centre, origins), graph.op("Mul", size, 0.5))
        columns = [corner, size, scores]
        if not self.allClasses:
            classes = graph.slice(scores, axis=3, start=1, end=entries - 4)
            # Logits keep their order where two probabilities both round to 1.
            best = graph.op("ArgMax", graph.slice(x, axis=3, start=5, end=entries), axis=3)
            columns[2:] = [
                graph.slice(scores, axis=3, start=0, end=1),
                graph.op("Cast", best, to=TensorProto.FLOAT),
                graph.op("ReduceMax", classes, [3]),
            ]
        graph.op("Reshape", graph.op("Concat", *columns, axis=3), [0, -1, 1, 1])
