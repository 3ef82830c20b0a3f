"""What every kernel does: find its tile, and move it to or from a map.

A tile's rows are pixels, counted through all the images of the batch, and its columns are channels.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def own_tile(channels: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """Blocks that start together take the same pixels, so that they find them in the cache."""
    across = tl.cdiv(channels, COLUMNS)
    rows = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    return rows, columns


@triton.jit
def await_inputs(EARLY_START: tl.constexpr) -> None:
    """From compute capability 9.0, a kernel can start while the one before it ends."""
    if EARLY_START:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def locate(rows: tl.tensor, output: tl.tuple) -> tl.tuple:
    """Each pixel's image, and its y and x."""
    line = rows // output.width
    return line // output.height, line % output.height, rows % output.width


@triton.jit
def window_corner(rows: tl.tensor, output: tl.tuple, WINDOW: tl.constexpr) -> tl.tuple:
    """Each pixel's image, and the y and x of its window's first cell, which may be padding."""
    image, y, x = locate(rows, output)
    return image, y * WINDOW.stride_y - WINDOW.pad_top, x * WINDOW.stride_x - WINDOW.pad_left


@triton.jit
def is_inside(y: tl.tensor, x: tl.tensor, source: tl.tuple) -> tl.tensor:
    """Without its sign, a negative number is too large as well."""
    fits_y = y.to(tl.uint32) < source.height.to(tl.uint32)
    return fits_y & (x.to(tl.uint32) < source.width.to(tl.uint32))


@triton.jit
def addresses(source: tl.tuple, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    return source.data + (rows.to(tl.int64) * source.pitch)[:, None] + columns[None, :]


@triton.jit
def load_tile(
    source: tl.tuple, rows: tl.tensor, columns: tl.tensor, wanted_rows: tl.tensor
) -> tl.tensor:
    mask = wanted_rows[:, None] & (columns < source.channels)[None, :]
    return tl.load(addresses(source, rows, columns), mask=mask, other=0)


@triton.jit
def narrow(values: tl.tensor, output: tl.tuple) -> tl.tensor:
    """In the type of that map."""
    if values.dtype != output.data.dtype.element_ty:
        if output.data.dtype.element_ty == tl.int8:
            # Adding 1.5 * 2^23 rounds to a whole number, and leaves that in the last bits.
            clipped = tl.minimum(tl.maximum(values, -128.0), 127.0)
            values = (clipped + 12582912.0).to(tl.int32, bitcast=True).to(tl.int8)
        else:
            values = values.to(tl.float16)
    return values


@triton.jit
def store_tile(
    output: tl.tuple, rows: tl.tensor, columns: tl.tensor, pixels: tl.tensor, values: tl.tensor
) -> None:
    mask = (rows < pixels)[:, None] & (columns < output.channels)[None, :]
    tl.store(addresses(output, rows, columns), narrow(values, output), mask=mask)
