"""Compiles `.cu` files with NVRTC. That needs no GPU and no CUDA toolkit."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from ..errors import CudaError
from .driver import core

HEADERS = Path(__file__).parent  # holds common.cuh
C_TYPES = {np.dtype(np.float32): "float", np.dtype(np.float16): "half"}


@cache
def compile_cubin(source: Path, dtype: np.dtype, capability: tuple[int, int]) -> bytes:
    """Machine code for one architecture, with the type `T` set to `dtype`."""
    architecture = "sm_{}{}".format(*capability)
    return compile_text(source.read_text(), source.name, architecture, [source.parent], dtype)


def compile_text(
    text: str, name: str, architecture: str, folders: Sequence[Path], dtype: np.dtype
) -> bytes:
    """`folders` hold the files that it includes."""
    options = core().ProgramOptions(
        name=name,
        arch=architecture,
        std="c++17",
        define_macro=("ELEMENT", C_TYPES[dtype]),
        include_path=[str(folder) for folder in (HEADERS, *folders)],
    )
    try:
        return bytes(core().Program(text, "c++", options).compile("cubin").code)
    except core().NVRTCError as error:
        raise CudaError(f"{name} does not compile for {architecture}: {error}") from None
