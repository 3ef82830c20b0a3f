"""Compiles `.cu` files with NVRTC. That needs no GPU and no CUDA toolkit."""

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
    options = core().ProgramOptions(
        name=source.name,
        arch=architecture,
        std="c++17",
        define_macro=("ELEMENT", C_TYPES[dtype]),
        include_path=[str(HEADERS), str(source.parent)],
    )
    try:
        return bytes(core().Program(source.read_text(), "c++", options).compile("cubin").code)
    except core().NVRTCError as error:
        raise CudaError(f"{source.name} does not compile for {architecture}: {error}") from None
