"""A network as the kernels see it: a list of steps that read and write feature maps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ..arguments import WIDEST_LOAD, Activation, Link, Window


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(eq=False)
class FeatureMap:
    """Height x width x channels for each image.

    A map with a `parent` has no memory of its own: it is some of the parent's channels. That is how
    a route needs no copy. Its parts are written straight into the joined map.
    """

    channels: int
    height: int
    width: int
    parent: "FeatureMap | None" = None
    offset: int = 0  # its first channel in the parent
    parts: Sequence["FeatureMap"] = ()  # that a route joined to make it
    is_input: bool = False  # the network's own, which has a plane for each channel instead
    is_int8: bool = False  # it holds levels, as whole numbers; else it is in FP16

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def value_bytes(self) -> int:
        return 1 if self.is_int8 else 2

    @property
    def alignment(self) -> int:
        """In channels."""
        return WIDEST_LOAD // self.value_bytes

    @property
    def padded_channels(self) -> int:
        return round_up(self.channels, self.alignment)

    @property
    def root(self) -> "FeatureMap":
        """The map that owns its memory."""
        return self.parent.root if self.parent else self

    @property
    def first_channel(self) -> int:
        """In the root."""
        return self.parent.first_channel + self.offset if self.parent else 0

    @property
    def image_bytes(self) -> int:
        """From one image to the next."""
        channels = self.channels if self.is_input else self.root.padded_channels
        return self.value_bytes * self.height * self.width * channels

    def overlaps(self, other: "FeatureMap") -> bool:
        start = max(self.first_channel, other.first_channel)
        end = min(self.first_channel + self.channels, other.first_channel + other.channels)
        return self.root is other.root and start < end


@dataclass(eq=False)
class Convolution:
    """output = activation(kernel * source + bias) + shortcut

    With INT8 maps, each filter also has a number to multiply by in up to three places:

        (activation(kernel * source * scales + bias) + shortcut * shortcut_factors) * factors
    """

    source: FeatureMap
    output: FeatureMap
    kernel: np.ndarray  # filters x channels x height x width
    bias: np.ndarray
    window: Window
    activation: Activation = field(default_factory=Activation)
    shortcut: FeatureMap | None = None
    # As a later link of a chain, it may read a second map from memory, with weights for that.
    joined: FeatureMap | None = None
    joined_kernel: np.ndarray | None = None
    is_stored: bool = True
    scales: np.ndarray | None = None  # if the source is in INT8, and so the kernel too
    shortcut_factors: np.ndarray | None = None  # if the shortcut is
    factors: np.ndarray | None = None  # if the output is

    @property
    def is_pointwise(self) -> bool:
        return self.window == Window() and self.source.shape[1:] == self.output.shape[1:]


@dataclass(eq=False)
class Chain:
    """A convolution, and the 1 x 1 convolutions that the same kernel runs on its result."""

    links: list[Convolution]

    @property
    def output(self) -> FeatureMap:
        return self.links[0].output

    def reads(self) -> list[FeatureMap]:
        others = (one for link in self.links for one in (link.shortcut, link.joined) if one)
        return [self.links[0].source, *others]

    def writes(self) -> list[FeatureMap]:
        return [link.output for link in self.links if link.is_stored]

    def describe(
        self, link: Convolution, first_filters: int, width: Callable[[FeatureMap], int]
    ) -> Link:
        """A link for a kernel that holds `width(map)` channels of a map."""
        is_first = link is self.links[0]
        return Link(
            source=0 if is_first else [other.output for other in self.links].index(link.source),
            filters=first_filters if is_first else width(link.output),
            activation=link.activation,
            is_stored=link.is_stored,
            has_shortcut=link.shortcut is not None,
            joined_channels=width(link.joined) if link.joined else 0,
            writes_int8=link.output.is_int8,
        )


@dataclass(eq=False)
class Slide:
    """A pool, or a depthwise convolution."""

    source: FeatureMap
    output: FeatureMap
    window: Window
    kind: Literal["max", "average", "depthwise"]
    weights: np.ndarray  # a row of channels for each cell, then the bias; empty for a pool
    activation: Activation = field(default_factory=Activation)
    factors: np.ndarray | None = None  # by channel, for a depthwise convolution's INT8 output

    def reads(self) -> list[FeatureMap]:
        return [self.source]

    def writes(self) -> list[FeatureMap]:
        return [self.output]


@dataclass(eq=False)
class Combine:
    """A copy, an upsampling, an activation, a sum or a product."""

    operands: list[FeatureMap | np.ndarray]  # an array has a constant for each channel
    output: FeatureMap
    operator: Literal["add", "multiply"] = "add"
    activation: Activation = field(default_factory=Activation)

    def reads(self) -> list[FeatureMap]:
        return [operand for operand in self.operands if isinstance(operand, FeatureMap)]

    def writes(self) -> list[FeatureMap]:
        return [self.output]


@dataclass(eq=False)
class Rearrange:
    """Each value is the largest of some of the source's, and most often is just one of them."""

    source: FeatureMap
    output: FeatureMap
    # Candidates x channels x height x width: places in the source, counted channels first as ONNX
    # has them, or -1 for zero.
    places: np.ndarray

    def reads(self) -> list[FeatureMap]:
        return [self.source]

    def writes(self) -> list[FeatureMap]:
        return [self.output]


@dataclass(eq=False)
class Attend:
    """output = softmax(scale * queries x keys) x values + shortcut, for each head

    The source's channels are all the heads' queries, then their keys, then their values. An image's
    pixels are cut into `areas` equal runs, and a pixel attends to those of its own.
    """

    source: FeatureMap
    shortcut: FeatureMap
    output: FeatureMap
    areas: int
    heads: int
    key_channels: int  # of one head
    scale: float

    @property
    def value_channels(self) -> int:
        return self.output.channels // self.heads

    def reads(self) -> list[FeatureMap]:
        return [self.source, self.shortcut]

    def writes(self) -> list[FeatureMap]:
        return [self.output]


class HeadMaps(NamedTuple):
    """Those of one `graph.outputs.Level`."""

    boxes: FeatureMap
    classes: FeatureMap
    objectness: FeatureMap | None


@dataclass(eq=False)
class Decode:
    """The last step of a model without anchors: from all its raw heads to the predictions."""

    levels: list[HeadMaps]
    kind: Literal["distances", "offsets"]

    @property
    def classes(self) -> int:
        return self.levels[0].classes.channels

    @property
    def areas(self) -> list[int]:
        """Each level's predictions for an image."""
        return [level.boxes.height * level.boxes.width for level in self.levels]

    def reads(self) -> list[FeatureMap]:
        return [one for level in self.levels for one in level if one]

    def writes(self) -> list[FeatureMap]:
        return []


MapStep = Chain | Slide | Combine | Rearrange | Attend  # each has an `output`
Step = MapStep | Decode


@dataclass(frozen=True)
class Plan:
    input: FeatureMap
    steps: Sequence[Step]
    outputs: Sequence[FeatureMap]  # each owns its memory, as YoloLayer's kernel needs
