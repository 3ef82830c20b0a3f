import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from yoloserve.plugins.layers.yolo import YoloLayer

from .graph.network import Network

MAX_HEADS = 8


@dataclass(frozen=True)
class Head:
    output: str
    layer: YoloLayer


@dataclass(frozen=True)
class Outputs:
    """What the output tensors of a built engine hold, by their names."""

    raw: tuple[str, ...]  # in the order of `Model.outputs`
    predictions: tuple[str, ...] = ()  # none where our YoloLayer kernel follows the engine
    channels_last: bool = False  # the raw heads are N x H x W x C, padded as YoloLayer describes


@dataclass(frozen=True)
class Int8Facts:
    """What quantising a model came to."""

    layers: int  # convolutions
    int8_layers: int
    agreement: float | None  # of its detections with FP32's; None if the guard was off
    warnings: tuple[str, ...] = ()  # about the pictures


@dataclass(frozen=True)
class Model:
    """A detector, whatever file it came from. Its weights are read only when `network` is called.

    The network's outputs are the raw `heads`, or `boxes` and `confs` if there are none.
    """

    name: str
    files: tuple[Path, ...]
    network: Callable[[], Network]
    width: int
    height: int
    channels: int
    labels: tuple[str, ...]
    predictions: int  # boxes that the network proposes for a picture
    parameters: int
    heads: tuple[Head, ...] = ()
    letterbox: bool = False
    nms_beta: float | None = None  # the exponent of DIoU's distance term; None is plain IoU
    fixed_batch: int | None = None
    int8: Int8Facts | None = None  # if its network has the form of graph/int8.py
    label_files: tuple[Path, ...] = ()  # its names file, and a `.data` file that led to that

    @property
    def outputs(self) -> list[str]:
        return [head.output for head in self.heads] or ["boxes", "confs"]

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @cached_property
    def digest(self) -> str:
        total = hashlib.sha256(repr(self.input_shape).encode())
        for path in self.files:
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        return total.hexdigest()
