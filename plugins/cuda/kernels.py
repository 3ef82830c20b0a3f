"""Compiles `.cu` files with NVRTC for the GPU at hand, and launches their kernels."""

import ctypes
from functools import cache
from pathlib import Path

import numpy as np

from .. import cuda
from ..errors import CudaError

FOLDER = Path(__file__).parent
C_TYPES = {np.dtype(np.float32): "float", np.dtype(np.float16): "half"}
MAX_RANK = 8

Argument = cuda.Tensor | int | float | tuple[int, ...]


@cache
def compile_cubin(source: Path, dtype: np.dtype, capability: tuple[int, int]) -> bytes:
    """Machine code for one architecture, with the type `T` set to `dtype`. Needs no GPU."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], [])
    architecture = "sm_{}{}".format(*capability)
    options = [f"-arch={architecture}", f"-DELEMENT={C_TYPES[dtype]}", "-std=c++17"]
    options += [f"--include-path={folder}" for folder in (FOLDER, source.parent)]
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status:
            log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            reason = log.rstrip(b"\0\n").decode()
            raise CudaError(f"{source.name} does not compile for {architecture}: {reason}")
        cubin = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _module(source: Path, dtype: np.dtype, context: int) -> object:
    capability = cuda.capability(cuda.call("cuCtxGetDevice"))
    return cuda.call("cuModuleLoadData", compile_cubin(source, dtype, capability))


def load(source: Path, dtype: np.dtype) -> object:
    """The file's kernels in the current context. Only the first call does any work."""
    return _module(source, dtype, int(cuda.call("cuCtxGetCurrent")))


def launch(
    source: Path,
    name: str,
    dtype: np.dtype,
    grid: tuple[int, ...],
    threads: int,
    stream: int,
    *arguments: Argument,
) -> None:
    """A tensor arrives as a pointer, an int as `i64`, a float as `float`, a tuple as `Shape`."""
    if 0 in grid:
        return
    function = cuda.call("cuModuleGetFunction", load(source, dtype), name.encode())
    values = [_to_c(argument) for argument in arguments]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    geometry = (*(*grid, 1, 1)[:3], threads, 1, 1)
    cuda.call("cuLaunchKernel", function, *geometry, 0, stream, ctypes.addressof(pointers), 0)


def _to_c(argument: Argument) -> ctypes.c_float | ctypes.c_int64 | ctypes.Array:
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    if isinstance(argument, tuple):
        return (ctypes.c_int64 * MAX_RANK)(*argument)
    return ctypes.c_int64(argument.address if isinstance(argument, cuda.Tensor) else argument)


def blocks(items: int, per_block: int) -> int:
    return -(-items // per_block)
