"""The layers that do not mix channels, and so have no use for the tensor cores."""

import triton
import triton.language as tl

from .activations import activate
from .common import (
    addresses,
    await_inputs,
    is_inside,
    load_tile,
    locate,
    own_tile,
    store_tile,
    window_corner,
)


@triton.jit
def slide(
    source: tl.tuple,
    output: tl.tuple,
    # If depthwise: a row of channels for each cell, the bias, and for INT8 the output's factors.
    weights: tl.tensor,
    pixels: tl.tensor,
    WINDOW: tl.constexpr,
    KIND: tl.constexpr,  # max, average or depthwise
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    EARLY_START: tl.constexpr,
) -> None:
    CELLS: tl.constexpr = WINDOW.height * WINDOW.width
    rows, columns = own_tile(output.channels, ROWS, COLUMNS)
    image, top, left = window_corner(tl.minimum(rows, pixels - 1), output, WINDOW)
    corners = addresses(source, (image * source.height + top) * source.width + left, columns)
    is_channel = columns < output.channels
    IS_INT8: tl.constexpr = source.data.dtype.element_ty == tl.int8
    LOWEST: tl.constexpr = -128 if IS_INT8 else float("-inf")
    COMPARED: tl.constexpr = tl.int32 if IS_INT8 else tl.float16
    NOTHING: tl.constexpr = LOWEST if KIND == "max" else 0
    result = tl.full((ROWS, COLUMNS), NOTHING, COMPARED if KIND == "max" else tl.float32)
    count = tl.zeros((ROWS,), tl.float32)
    await_inputs(EARLY_START)
    for row in range(WINDOW.height):
        for column in tl.range(WINDOW.width, loop_unroll_factor=min(WINDOW.width, 5)):
            down, across = row * WINDOW.dilation_y, column * WINDOW.dilation_x
            inside = is_inside(top + down, left + across, source)
            cells = corners + (down * source.width + across) * source.pitch
            values = tl.load(cells, mask=inside[:, None] & is_channel[None, :], other=NOTHING)
            if KIND == "max":
                result = tl.maximum(result, values.to(COMPARED)).to(COMPARED)
            elif KIND == "average":
                result += values.to(tl.float32)
                count += inside.to(tl.float32)
            else:
                cell = weights + (row * WINDOW.width + column) * output.channels + columns
                result += values.to(tl.float32) * tl.load(cell, mask=is_channel, other=0.0)[None, :]
    if KIND == "average":
        result /= count[:, None]
    elif KIND == "depthwise":
        bias = weights + CELLS * output.channels + columns
        result += tl.load(bias, mask=is_channel, other=0.0)[None, :]
    result = activate(result.to(tl.float32), ACTIVATION)
    if KIND == "depthwise" and output.data.dtype.element_ty == tl.int8:
        factors = weights + (CELLS + 1) * output.channels + columns
        result *= tl.load(factors, mask=is_channel, other=0.0)[None, :]
    store_tile(output, rows, columns, pixels, result)


@triton.jit
def combine(
    operands: tl.tuple,  # one or two maps
    output: tl.tuple,
    pixels: tl.tensor,
    OPERATOR: tl.constexpr,  # add or multiply, if there are two
    SPREADS: tl.constexpr,  # for each operand: none, channel (it has one) or image (it has one)
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    EARLY_START: tl.constexpr,
) -> None:
    """Value by value. A smaller operand is stretched to the output's size: that is upsampling."""
    rows, columns = own_tile(output.channels, ROWS, COLUMNS)
    await_inputs(EARLY_START)
    result = _stretched(operands[0], output, rows, columns, pixels, SPREADS[0])
    if len(operands) == 2:
        other = _stretched(operands[1], output, rows, columns, pixels, SPREADS[1])
        result = result + other if OPERATOR == "add" else result * other
    store_tile(output, rows, columns, pixels, activate(result, ACTIVATION))


@triton.jit
def _stretched(
    source: tl.tuple,
    output: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    pixels: tl.tensor,
    SPREAD: tl.constexpr,
) -> tl.tensor:
    image, y, x = locate(rows, output)
    if SPREAD == "image":
        image = tl.zeros_like(image)
    if SPREAD == "channel":
        columns = tl.zeros_like(columns)
    y, x = y // (output.height // source.height), x // (output.width // source.width)
    read = (image * source.height + y) * source.width + x
    return load_tile(source, read, columns, rows < pixels).to(tl.float32)


@triton.jit
def rearrange(
    source: tl.tensor,
    image_step: tl.tensor,  # values from one of the source's images to the next
    table: tl.tensor,  # DEPTH x an output image: each value's place in the source, or -1 for zero
    output: tl.tuple,
    pixels: tl.tensor,
    DEPTH: tl.constexpr,  # if above 1, a value is the largest of that many
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    EARLY_START: tl.constexpr,
) -> None:
    """Any movement of values within each image, by a table. It serves the rarer layers."""
    rows, columns = own_tile(output.channels, ROWS, COLUMNS)
    area = output.height * output.width
    wanted = (rows < pixels)[:, None] & (columns < output.channels)[None, :]
    entries = table + (rows % area * output.channels)[:, None] + columns[None, :]
    images = source + (rows // area).to(tl.int64)[:, None] * image_step
    result = tl.full((ROWS, COLUMNS), float("-inf"), tl.float32)
    await_inputs(EARLY_START)
    for layer in range(DEPTH):
        places = tl.load(entries + layer * area * output.channels, mask=wanted, other=-1)
        values = tl.load(images + places, mask=places >= 0, other=0)
        result = tl.maximum(result, values.to(tl.float32))
    store_tile(output, rows, columns, pixels, result)
