"""Loads the kernels of a `.cu` file for the GPU at hand, and launches them."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .compiler import compile_cubin
from .device import current_index
from .driver import bindings, call, core, cuda_errors
from .memory import Tensor

MAX_RANK = 8

# In the kernel, a tensor is a pointer, an int an `i64`, a float a `float`, and a tuple a `Shape`.
Argument = Tensor | int | float | tuple[int, ...]


@dataclass(frozen=True)
class Module:
    """The kernels of one file."""

    _code: Any

    @cuda_errors()
    def launch(
        self,
        name: str,
        arguments: Sequence[Argument],
        *,
        grid: tuple[int, ...],
        threads: int,
        stream: int,
    ) -> None:
        # `cuda.core.launch` takes neither TensorRT's bare stream handles nor a struct by value.
        if 0 in grid:
            return
        kernel = self._code.get_kernel(name).handle
        values = [to_c(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        x, y, z = (*grid, 1, 1)[:3]
        address = ctypes.addressof(pointers)
        call("cuLaunchKernel", int(kernel), x, y, z, threads, 1, 1, 0, stream, address, 0)


class CompiledKernel:
    """One kernel of a cubin, for the calling thread's GPU. Its caller packs its arguments."""

    @cuda_errors()
    def __init__(
        self, cubin: bytes, name: str, *, threads: int, shared_bytes: int, starts_early: bool
    ) -> None:
        """One that `starts_early` may start while the kernel before it ends, and waits for that."""
        driver = bindings()
        self._kernel = core().ObjectCode.from_cubin(cubin).get_kernel(name)
        self._threads = threads
        self._shared_bytes = shared_bytes
        self._early = driver.CUlaunchAttribute()
        names = driver.CUlaunchAttributeID
        self._early.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        self._early.value.programmaticStreamSerializationAllowed = int(starts_early)
        # A kernel gets more than 48 KiB only if it asks.
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuKernelSetAttribute", limit, shared_bytes, self._kernel.handle, current_index())

    def launch(self, arguments: Sequence[bytes], *, blocks: int, stream: int) -> None:
        config = bindings().CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = self._threads, 1, 1
        config.sharedMemBytes = self._shared_bytes
        config.hStream = stream
        config.attrs, config.numAttrs = [self._early], 1
        pointers = (ctypes.c_char_p * len(arguments))(*arguments)
        call("cuLaunchKernelEx", config, int(self._kernel.handle), ctypes.addressof(pointers), 0)


def load(source: Path, dtype: np.dtype) -> Module:
    """For the calling thread's GPU, with the type `T` set to `dtype`. It compiles once."""
    return _load(source, dtype, current_index())


@cache
@cuda_errors()
def _load(source: Path, dtype: np.dtype, gpu_index: int) -> Module:
    capability = tuple(core().Device(gpu_index).compute_capability)
    return Module(core().ObjectCode.from_cubin(compile_cubin(source, dtype, capability)))


def to_c(argument: Argument) -> ctypes.c_float | ctypes.c_int64 | ctypes.Array:
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    if isinstance(argument, tuple):
        return (ctypes.c_int64 * MAX_RANK)(*argument)
    return ctypes.c_int64(argument.address if isinstance(argument, Tensor) else argument)


def blocks(items: int, per_block: int) -> int:
    """How many blocks hold that many items."""
    return -(-items // per_block)
