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
    lines = [f'#include "{name}"' for name in ("common.cuh", "mish.cuh", "instructions.cuh")]
    lines += [f"constexpr int {k} = {v};" for k, v in constants.items() if isinstance(v, int)]
    lines += [
        f"enum Kind {{{', '.join(ACTIVATIONS).upper()}}};",
        "struct Link { int source, filters; Kind kind; float slope;",
        "  bool is_stored, has_shortcut; int joined_channels; };",
        f"constexpr Link CHAIN[] = {{{', '.join(map(_link, chain))}}};",
        *map(_multiply, sorted({constants["WIDEST"], *(link.filters for link in chain[1:])})),
        '#include "convolution.cu"',
    ]
    return "\n".join(lines)


def _link(link: Link) -> str:
    kind, slope, _ = link.activation
    flags = f"{link.is_stored:d}, {link.has_shortcut:d}"
    return (
        f"{{{link.source}, {link.filters}, {kind.upper()}, {slope}f, {flags}, "
        f"{link.joined_channels}}}"
    )


def _multiply(filters: int) -> str:
    """Functions that add the product of 64 x 16 values and 16 x `filters` weights to the sums.

    The values are in shared memory for one, and in registers for the other. The instruction names
    each of its up to 128 registers, which C++ cannot write in a loop.
    """
    count = filters // 2
    registers = ", ".join(f"%{i}" for i in range(count))
    instruction = f"wgmma.mma_async.sync.aligned.m64n{filters}k16.f32.f16.f16 {{{registers}}}"
    sums = ", ".join(f'"+f"(sums[{i}])' for i in range(count))
    a, b, c, d, e = (f"%{count + i}" for i in range(5))
    return f"""
__device__ inline void multiply(float (&sums)[{count}], u64 values, u64 weights) {{
  asm volatile("{instruction}, {a}, {b}, 1, 1, 1, 0, 0;" : {sums} : "l"(values), "l"(weights));
}}
__device__ inline void multiply(float (&sums)[{count}], uint4 v, u64 weights) {{
  asm volatile("{instruction}, {{{a}, {b}, {c}, {d}}}, {e}, 1, 1, 1, 0;"
               : {sums} : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(weights));
}}"""
