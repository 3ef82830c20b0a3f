"""Writes the part of the kernel's source that differs from call to call."""

from pathlib import Path
from typing import Any

from yoloserve.plugins.layers.mish import Mish

from ..arguments import Link

FOLDER = Path(__file__).parent
INCLUDE_FOLDERS = (FOLDER, Mish.source.parent)
ACTIVATIONS = ("linear", "mish", "leaky", "swish", "sigmoid")  # others use the portable kernel


def kernel_source(constants: dict[str, Any]) -> str:
    chain: tuple[Link, ...] = constants["CHAIN"]
    is_int8 = constants["VALUE_BYTES"] == 1
    widths = sorted({constants["WIDEST"], *(link.filters for link in chain[1:])})
    lines = [f'#include "{name}"' for name in ("common.cuh", "mish.cuh", "instructions.cuh")]
    lines += [f"constexpr int {k} = {v};" for k, v in constants.items() if isinstance(v, int)]
    lines += [
        f"enum Kind {{{', '.join(ACTIVATIONS).upper()}}};",
        "struct Link { int source, filters; Kind kind; float slope;",
        "  bool is_stored, has_shortcut; int joined_channels; bool writes_int8; };",
        f"constexpr Link CHAIN[] = {{{', '.join(map(_link, chain))}}};",
        *(_multiply(filters, is_int8) for filters in widths),
        '#include "maps.cuh"',
        '#include "int8.cuh"' if is_int8 else '#include "fp16.cuh"',
        '#include "convolution.cu"',
    ]
    return "\n".join(lines)


def _link(link: Link) -> str:
    kind, slope, _ = link.activation
    flags = f"{link.is_stored:d}, {link.has_shortcut:d}"
    return (
        f"{{{link.source}, {link.filters}, {kind.upper()}, {slope}f, {flags}, "
        f"{link.joined_channels}, {link.writes_int8:d}}}"
    )


def _multiply(filters: int, is_int8: bool) -> str:
    """Functions that add the product of 32 bytes of each of 64 pixels and `filters` filters.

    The values are in shared memory for one, and in registers for the other. The instruction names
    each of its up to 128 registers, which C++ cannot write in a loop.
    """
    count = filters // 2
    registers = ", ".join(f"%{i}" for i in range(count))
    # After the operands, 1 says to add to the sums. FP16 also has signs and transpositions there.
    if is_int8:
        kind, sum_type, constraint, shared_flags, register_flags = (
            "k32.s32.s8.s8",
            "int",
            "r",
            "1",
            "1",
        )
    else:
        kind, sum_type, constraint = "k16.f32.f16.f16", "float", "f"
        shared_flags, register_flags = "1, 1, 1, 0, 0", "1, 1, 1, 0"
    instruction = f"wgmma.mma_async.sync.aligned.m64n{filters}{kind} {{{registers}}}"
    sums = ", ".join(f'"+{constraint}"(sums[{i}])' for i in range(count))
    a, b, c, d, e = (f"%{count + i}" for i in range(5))
    return f"""
__device__ inline void multiply({sum_type} (&sums)[{count}], u64 values, u64 weights) {{
  asm volatile("{instruction}, {a}, {b}, {shared_flags};"
               : {sums} : "l"(values), "l"(weights));
}}
__device__ inline void multiply({sum_type} (&sums)[{count}], uint4 v, u64 weights) {{
  asm volatile("{instruction}, {{{a}, {b}, {c}, {d}}}, {e}, {register_flags};"
               : {sums} : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(weights));
}}"""
