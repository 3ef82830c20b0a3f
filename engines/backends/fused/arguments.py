"""A kernel's call, and its structured parameters. Triton passes a named tuple as its fields."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

WIDEST_LOAD = 16  # bytes that a thread can load at once

Element = Literal["fp16", "fp32", "i8", "i32"]
ELEMENT_BYTES = {"fp16": 2, "fp32": 4, "i8": 1, "i32": 4}


class Aligned(int):
    """A count of FP16 values that fill whole loads. The compiler is told so, and can use those."""

    multiple = WIDEST_LOAD // 2


class AlignedBytes(Aligned):
    """Likewise of INT8 values."""

    multiple = WIDEST_LOAD


@dataclass(frozen=True)
class Pointer:
    """An address, as a number of bytes into one of a runner's blocks of memory."""

    block: Literal["input", "arena", "weights", "predictions"]
    offset: int
    element: Element = "fp16"


@dataclass(frozen=True)
class Struct:
    """A C++ struct whose members all take 8 bytes."""

    members: tuple[int | Pointer, ...]


@dataclass(frozen=True)
class BoxMap:
    """The arguments of `plugins.cuda.tensor_maps.box_map`, before the address is known."""

    data: Pointer
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]


@dataclass(frozen=True)
class WindowMap:
    """Likewise for `window_map`."""

    data: Pointer
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    first_corner: tuple[int, int]
    last_corner: tuple[int, int]
    steps: tuple[int, int]
    channels: int
    pixels: int


Argument = int | Pointer | Struct | BoxMap | WindowMap


@dataclass(frozen=True)
class Call:
    kernel: str
    arguments: dict[str, Any]  # in the kernel's order: each an Argument, or tuples of them
    constants: dict[str, Any]  # what is fixed when the kernel is compiled
    blocks: int


class Map(NamedTuple):
    """Images x height x width x channels, in FP16 or INT8. It may be part of a wider map."""

    data: Pointer
    pitch: Aligned  # values from one pixel to the next
    channels: Aligned  # those past the map's own hold finite values that count for nothing
    height: int
    width: int


class Window(NamedTuple):
    """The cells of its input that one output pixel is made from."""

    height: int = 1
    width: int = 1
    stride_y: int = 1
    stride_x: int = 1
    pad_top: int = 0
    pad_left: int = 0
    dilation_y: int = 1
    dilation_x: int = 1


class Activation(NamedTuple):
    """kernels/activations.py says what `a` and `b` mean for each kind."""

    kind: str = "linear"
    a: float = 0.0
    b: float = 0.0


class Layer(NamedTuple):
    """The memory of one convolution of a chain. Its `Link` says which maps are in use."""

    weights: Pointer  # filters x cells x channels
    bias: Pointer
    output: Map
    shortcut: Map
    joined: Map
    joined_weights: Pointer
    # For INT8, by filter: see `planner.steps.Convolution`.
    scales: Pointer
    shortcut_factors: Pointer
    factors: Pointer


class Level(NamedTuple):
    """The raw heads of one stride."""

    boxes: Map
    classes: Map
    objectness: Map


class Link(NamedTuple):
    """What one convolution of a chain does."""

    source: int  # the earlier link whose result it reads; the first link reads memory
    filters: int  # that a block computes, a power of two
    activation: Activation
    is_stored: bool  # false if only later links read it
    has_shortcut: bool
    joined_channels: int  # that it also reads from memory, as a power of two; or 0
    writes_int8: bool
