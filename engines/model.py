import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from .conventions import Input, Suppression
from .errors import ModelError
from .graph.network import Network
from .graph.outputs import Output

MAX_HEADS = 8
LIGHT = 4e12  # parameters times input pixels; yolov4-tiny has 1e12, and yolov4 24e12


@dataclass(frozen=True)
class Outputs:
    """What the output tensors of a built engine hold, by their names."""

    raw: tuple[str, ...]  # in the order of `Model.output.tensors`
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

    A loader fills in `input`, `output` and `suppression`. Nothing else asks for its `family`
    to know how to run it.
    """

    name: str
    files: tuple[Path, ...]
    network: Callable[[], Network]
    width: int
    height: int
    channels: int
    labels: tuple[str, ...]
    parameters: int
    family: str
    input: Input
    output: Output  # what the network ends in
    suppression: Suppression
    fixed_batch: int | None = None
    int8: Int8Facts | None = None  # if its network has the form of graph/int8.py
    # Of a file that another tool has quantised, its own graph, which ends in predictions. The CPU
    # serves that, and all else uses `network`, which is in floating point.
    quantised: Callable[[], Network] | None = None
    label_files: tuple[Path, ...] = ()  # its names file, and a `.data` file that led to that

    @property
    def predictions(self) -> int:
        """How many boxes the network proposes for a picture."""
        return self.output.predictions

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def is_light(self) -> bool:
        """Whether a large GPU runs it faster than Python can bring it pictures."""
        return self.parameters * self.width * self.height < LIGHT

    def without_weights(self) -> "Model":
        """For a process that prepares this model's pictures, and leaves running it to another."""
        return replace(self, files=(), network=_runs_elsewhere, quantised=None)

    @cached_property
    def digest(self) -> str:
        total = hashlib.sha256(repr((self.input_shape, self.family)).encode())
        for path in self.files:
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        return total.hexdigest()


def _runs_elsewhere() -> Network:
    raise ModelError("this process does not have the model's weights")
