"""Layers that slide a window: convolutions and pools."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from .cfg import Section
from .stack import FeatureMap, Stack

UNSUPPORTED = ("xnor", "binary", "coordconv", "flipped", "dontload", "dontloadscales")
EPSILON = 1e-5


def convolutional(section: Section, stack: Stack) -> FeatureMap:
    x = stack.previous
    for key in UNSUPPORTED:
        if section.flag(key):
            raise section.error(f"`{key}` is not supported", key)
    filters = section.integer("filters", default=1, least=1)
    size = section.integer("size", default=1, least=1)
    groups = section.integer("groups", default=1, least=1)
    padding = size // 2 if section.flag("pad") else section.integer("padding", 0)
    dilation = section.integer("dilation", default=1, least=1) if size > 1 else 1
    if dilation > 1 and 2 * padding != size - 1:
        raise section.error("`dilation` needs an odd `size` and `pad=1`", "dilation")
    if x.channels % groups or filters % groups:
        problem = f"groups={groups} must divide {x.channels} channels and {filters} filters"
        raise section.error(problem, "groups")

    kernel_shape = (filters, x.channels // groups, size, size)
    normalized = section.flag("batch_normalize") or section.flag("cbn")
    if "share_index" in section.values:
        owner = stack.sources(section, "share_index")[0]
        if owner.kernel_shape != kernel_shape:
            raise section.error("`share_index` needs a convolution of this shape", "share_index")
        parameters = owner.parameters
    else:
        # Each filter has a bias, and with batch norm a scale, a mean and a variance too.
        count = math.prod(kernel_shape) + filters * (4 if normalized else 1)
        fold = partial(_fold, shape=kernel_shape, normalized=normalized)
        parameters = stack.claim(count, arrays=2, convert=fold)

    strides = _strides(section)
    kernel, bias = parameters
    name = stack.graph.op(
        "Conv",
        x.name,
        kernel,
        bias,
        kernel_shape=[size, size],
        strides=strides,
        pads=[padding * dilation] * 4,
        dilations=[dilation, dilation],
        group=groups,
    )
    name = stack.activate(section, name, default="logistic")
    height, width = _output_size(section, x, size, 2 * padding, strides)
    y = FeatureMap(name, filters, height, width, parameters, kernel_shape)
    return _antialias(section, stack, y)


def _fold(values: np.ndarray, shape: tuple[int, ...], normalized: bool) -> list[np.ndarray]:
    """The kernel and the bias, with batch norm folded in."""
    kernel = values[-math.prod(shape) :].reshape(shape)
    if not normalized:
        return [kernel, values[: shape[0]]]
    beta, gamma, mean, variance = values[: 4 * shape[0]].astype(np.float64).reshape(4, -1)
    gain = gamma / np.sqrt(variance + EPSILON)
    return [kernel * gain[:, None, None, None], beta - gain * mean]


def pool(section: Section, stack: Stack) -> FeatureMap:
    x, graph = stack.previous, stack.graph
    if section.flag("maxpool_depth"):
        channels = section.integer("out_channels", default=1, least=1)
        if x.channels % channels:
            raise section.error(f"`out_channels` must divide {x.channels}", "out_channels")
        blocks = graph.op("Reshape", x.name, [0, -1, channels, x.height, x.width])
        name = graph.op("ReduceMax", blocks, [1], keepdims=0)
        return FeatureMap(name, channels, x.height, x.width)
    size = section.integer("size", default=section.integer("stride", default=1, least=1), least=1)
    padding = section.integer("padding", default=size - 1)  # of both sides together
    strides = _strides(section)
    if padding > 2 * size - 2:
        raise section.error("`padding` leaves windows outside the image", "padding")
    name = graph.op(
        "MaxPool" if section.kind == "maxpool" else "AveragePool",
        x.name,
        kernel_shape=[size, size],
        strides=strides,
        pads=[padding // 2] * 2 + [padding - padding // 2] * 2,
    )
    height, width = _output_size(section, x, size, padding, strides)
    y = FeatureMap(name, x.channels, height, width)
    return _antialias(section, stack, y)


def _stated_strides(section: Section) -> list[int]:
    stride = section.integer("stride", default=1, least=1)
    return [section.integer(key, default=stride, least=1) for key in ("stride_y", "stride_x")]


def _strides(section: Section) -> list[int]:
    return [1, 1] if section.flag("antialiasing") else _stated_strides(section)


def _output_size(
    section: Section, x: FeatureMap, size: int, pad: int, strides: list[int]
) -> tuple[int, int]:
    """The height and width. `pad` is that of both sides together."""
    if min(x.height, x.width) + pad < size:
        raise section.error(f"a window of {size} does not fit {x}. Is the input too small?")
    return (x.height + pad - size) // strides[0] + 1, (x.width + pad - size) // strides[1] + 1


def _antialias(section: Section, stack: Stack, x: FeatureMap) -> FeatureMap:
    """With `antialiasing`, a fixed blur takes the layer's stride."""
    if not section.flag("antialiasing"):
        return x
    taps = [0.5, 0.5] if section.integer("antialiasing") == 2 else [0.25, 0.5, 0.25]
    padding, strides = len(taps) - 2, _stated_strides(section)
    shape = (x.channels, 1, len(taps), len(taps))
    blur = np.broadcast_to(np.outer(taps, taps).astype(np.float32), shape)
    name = stack.graph.op(
        "Conv", x.name, blur, strides=strides, pads=[padding] * 4, group=x.channels
    )
    height, width = _output_size(section, x, len(taps), 2 * padding, strides)
    return replace(x, name=name, height=height, width=width)
