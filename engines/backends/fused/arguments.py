"""A kernel's call, and its structured parameters. Triton passes a named tuple as its fields."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

ALIGNMENT = 8  # FP16 values in the widest load that a thread can make


class Aligned(int):
    """A multiple of ALIGNMENT. The compiler is told so, and can then use the widest loads."""


@dataclass(frozen=True)
class Pointer:
    """An address, as a number of bytes into one of a runner's three blocks of memory."""

    block: Literal["input", "arena", "weights"]
    offset: int
    element: Literal["fp16", "fp32", "i32"] = "fp16"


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
    """Images x height x width x channels in FP16. It may be some channels of a wider map."""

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


class Link(NamedTuple):
    """What one convolution of a chain does."""

    source: int  # the earlier link whose result it reads; the first link reads memory
    filters: int  # that a block computes, a power of two
    activation: Activation
    is_stored: bool  # false if only later links read it
    has_shortcut: bool
    joined_channels: int  # that it also reads from memory, as a power of two; or 0
