"""A convolution as a matrix product on the tensor cores, and the 1 x 1 convolutions after it.

A block gathers its pixels' windows as it multiplies, so the windows are never written out. Bias,
activation and shortcut are applied before the sums leave its registers. If the block has all of the
filters, a 1 x 1 convolution of its result needs nothing from other blocks, so it goes on with that.
"""

import triton
import triton.language as tl

from .activations import activate
from .common import (
    addresses,
    await_inputs,
    is_inside,
    load_tile,
    narrow,
    own_tile,
    store_tile,
    window_corner,
)


@triton.jit
def convolution(
    source: tl.tuple,
    layers: tl.tuple,
    pixels: tl.tensor,
    WINDOW: tl.constexpr,
    CHAIN: tl.constexpr,
    PLANES: tl.constexpr,  # the input's channels, if it is the network's own; else 0
    IS_POINTWISE: tl.constexpr,  # each output pixel reads the input pixel of its own number
    IS_RAGGED: tl.constexpr,  # the input's channels are no multiple of DEPTH
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,  # values of each window that are multiplied at a time
    EARLY_START: tl.constexpr,
) -> None:
    first = layers[0]
    rows, filters = own_tile(first.output.channels, ROWS, CHAIN[0].filters)
    read = tl.minimum(rows, pixels - 1)  # rows past the end repeat the last, and are not stored
    sums = _first_sums(first, filters, ROWS)
    await_inputs(EARLY_START)
    if PLANES:
        sums = _over_planes(sums, source, first, read, filters, WINDOW, PLANES, DEPTH)
    else:
        sums = _over_map(sums, source, first, read, filters, WINDOW, IS_POINTWISE, IS_RAGGED, DEPTH)
    # Triton runs an annotated assignment's value twice, so this one must have no stores in it.
    results: tl.tuple = ()
    results += (_finish(sums, first, rows, filters, pixels, CHAIN[0]),)
    for index in tl.static_range(1, len(layers)):
        earlier = results[CHAIN[index].source]
        results += (_follow(earlier, layers[index], rows, pixels, CHAIN[index]),)


@triton.jit
def _first_sums(layer: tl.tuple, filters: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """The bias. Sums in INT8 are whole numbers, and get theirs at the end."""
    if layer.weights.dtype.element_ty == tl.int8:
        sums = tl.zeros((ROWS, filters.shape[0]), tl.int32)
    else:
        sums = tl.broadcast_to(_by_filter(layer.bias, filters), (ROWS, filters.shape[0]))
    return sums


@triton.jit
def _by_filter(vector: tl.tensor, filters: tl.tensor) -> tl.tensor:
    return tl.load(vector + filters)[None, :]


@triton.jit
def _multiply(values: tl.tensor, weights: tl.tensor, sums: tl.tensor) -> tl.tensor:
    return tl.dot(values, weights, sums, out_dtype=sums.dtype)


@triton.jit
def _over_map(
    sums: tl.tensor,
    source: tl.tuple,
    layer: tl.tuple,
    rows: tl.tensor,
    filters: tl.tensor,
    WINDOW: tl.constexpr,
    IS_POINTWISE: tl.constexpr,
    IS_RAGGED: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    CELLS: tl.constexpr = WINDOW.height * WINDOW.width
    depth = tl.arange(0, DEPTH)
    pieces = tl.cdiv(source.channels, DEPTH)
    weights = layer.weights + filters[None, :] * (CELLS * pieces * DEPTH) + depth[:, None]
    if not IS_POINTWISE:
        image, top, left = window_corner(rows, layer.output, WINDOW)
        rows = (image * source.height + top) * source.width + left
    corners = addresses(source, rows, depth)
    # All of a window's cells come before its next channels: they overlap, so they share the cache.
    for step in range(CELLS * pieces):
        cell, channel = step % CELLS, step // CELLS * DEPTH
        down = cell // WINDOW.width * WINDOW.dilation_y
        across = cell % WINDOW.width * WINDOW.dilation_x
        cells = corners + ((down * source.width + across) * source.pitch + channel)
        if IS_POINTWISE and not IS_RAGGED:
            values = tl.load(cells)
        else:
            wanted = (channel + depth < source.channels)[None, :] if IS_RAGGED else True
            if not IS_POINTWISE:
                wanted = is_inside(top + down, left + across, source)[:, None] & wanted
            values = tl.load(cells, mask=wanted, other=0)
        sums = _multiply(values, tl.load(weights + (cell * pieces * DEPTH + channel)), sums)
    return sums


@triton.jit
def _over_planes(
    sums: tl.tensor,
    source: tl.tuple,
    layer: tl.tuple,
    rows: tl.tensor,
    filters: tl.tensor,
    WINDOW: tl.constexpr,
    PLANES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """The network's input has a plane for each channel, and so few that a step takes all cells."""
    VALUES: tl.constexpr = WINDOW.height * WINDOW.width * PLANES
    STEPS: tl.constexpr = (VALUES + DEPTH - 1) // DEPTH
    image, top, left = window_corner(rows, layer.output, WINDOW)
    area = source.height * source.width
    corners = source.data + (image.to(tl.int64) * (PLANES * area) + top * source.width + left)
    for step in range(STEPS):
        value = step * DEPTH + tl.arange(0, DEPTH)
        down = value // PLANES // WINDOW.width * WINDOW.dilation_y
        across = value // PLANES % WINDOW.width * WINDOW.dilation_x
        offsets = value % PLANES * area + down * source.width + across
        # Pixels run along the last axis, so that neighbouring threads read neighbouring values.
        wanted = is_inside(top[None, :] + down[:, None], left[None, :] + across[:, None], source)
        wanted = wanted & (value < VALUES)[:, None]
        values = tl.load(corners[None, :] + offsets[:, None], mask=wanted, other=0.0)
        weights = tl.load(layer.weights + filters[None, :] * (STEPS * DEPTH) + value[:, None])
        sums = _multiply(tl.trans(values), weights, sums)
    return sums


@triton.jit
def _follow(
    earlier: tl.tensor, layer: tl.tuple, rows: tl.tensor, pixels: tl.tensor, LINK: tl.constexpr
) -> tl.tensor:
    """A 1 x 1 convolution of an earlier result, and of the map that a route joins to that."""
    filters = tl.arange(0, LINK.filters)
    sums = _first_sums(layer, filters, rows.shape[0])
    sums = _multiply(earlier, _matrix(layer.weights, earlier.shape[1], filters), sums)
    if LINK.joined_channels:
        joined = load_tile(layer.joined, rows, tl.arange(0, LINK.joined_channels), rows < pixels)
        sums = _multiply(joined, _matrix(layer.joined_weights, LINK.joined_channels, filters), sums)
    return _finish(sums, layer, rows, filters, pixels, LINK)


@triton.jit
def _matrix(weights: tl.tensor, CHANNELS: tl.constexpr, filters: tl.tensor) -> tl.tensor:
    return tl.load(weights + filters[None, :] * CHANNELS + tl.arange(0, CHANNELS)[:, None])


@triton.jit
def _finish(
    sums: tl.tensor,
    layer: tl.tuple,
    rows: tl.tensor,
    filters: tl.tensor,
    pixels: tl.tensor,
    LINK: tl.constexpr,
) -> tl.tensor:
    result = sums.to(tl.float32)
    if sums.dtype == tl.int32:
        result = result * _by_filter(layer.scales, filters) + _by_filter(layer.bias, filters)
    result = activate(result, LINK.activation)
    if LINK.has_shortcut:
        shortcut = load_tile(layer.shortcut, rows, filters, rows < pixels)
        if shortcut.dtype == tl.int8:
            result += shortcut.to(tl.float32) * _by_filter(layer.shortcut_factors, filters)
        else:
            result += shortcut.to(tl.float32)
    if LINK.writes_int8:
        result *= _by_filter(layer.factors, filters)
    result = narrow(result, layer.output)
    if LINK.is_stored:
        store_tile(layer.output, rows, filters, pixels, result)
    return result
