"""Descriptions of FP16 or INT8 tensors for the copy engine of compute capability 9.0.

Sizes start with the dimension whose values are adjacent. Strides are in bytes, for the others.
A copy's rows have 32, 64 or 128 bytes, and are swizzled as the tensor cores want them.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

from .driver import bindings, call

SIZE = 128


def box_map(
    address: int, value_bytes: int, sizes: Sequence[int], strides: Sequence[int], box: Sequence[int]
) -> bytes:
    """For copies of a box of that size."""
    arguments = (_u32(box), _u32([1] * len(box)))
    return _encode(
        "cuTensorMapEncodeTiled", address, value_bytes, sizes, strides, arguments, row=box[0]
    )


def window_map(
    address: int,
    value_bytes: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    *,
    first_corner: Sequence[int],
    last_corner: Sequence[int],
    steps: Sequence[int],
    channels: int,
    pixels: int,
) -> bytes:
    """For copies of one cell from each of many windows over images x height x width x channels.

    The windows' corners run, in `steps` of x and y, from `first_corner` as counted from an image's
    first pixel, to `last_corner` as counted from its last.
    """
    arguments = (list(first_corner), list(last_corner), channels, pixels, _u32([1, *steps, 1]))
    return _encode(
        "cuTensorMapEncodeIm2col", address, value_bytes, sizes, strides, arguments, row=channels
    )


def _encode(
    function: str,
    address: int,
    value_bytes: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    arguments: Sequence[object],
    row: int,
) -> bytes:
    driver = bindings()
    kind = {1: "UINT8", 2: "FLOAT16"}[value_bytes]  # it only copies, so the sign does not matter
    encoded = call(
        function,
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
        len(sizes),
        address,
        [driver.cuuint64_t(size) for size in sizes],
        [driver.cuuint64_t(stride) for stride in strides],
        *arguments,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{value_bytes * row}B"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(encoded.getPtr(), SIZE)


def _u32(values: Sequence[int]) -> list[Any]:
    return [bindings().cuuint32_t(value) for value in values]
