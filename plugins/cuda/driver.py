"""NVIDIA's two Python interfaces, with their failures turned into our errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

from ..errors import CudaError, OutOfGpuMemory


@cache
def core() -> ModuleType:
    """`cuda.core`, which has objects for devices, streams, memory, graphs and kernels."""
    import cuda.core

    return cuda.core


@cache
def bindings() -> ModuleType:
    """The driver's own functions, for the few things that `cuda.core` does not offer."""
    from cuda.bindings import driver

    return driver


@contextmanager
def cuda_errors() -> Iterator[None]:
    """Put this round calls to `cuda.core`, as a `with` block or as a decorator."""
    try:
        yield
    except core().CUDAOutOfMemoryError as error:
        raise OutOfGpuMemory("the GPU is out of memory") from error
    except core().CUDAError as error:
        raise CudaError(str(error)) from error


def call(function: str, *arguments: object) -> Any:
    """Call one of the driver's functions. Raises on a failure, and otherwise returns its result."""
    status, *results = getattr(bindings(), function)(*arguments)
    if status == bindings().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfGpuMemory("the GPU is out of memory")
    if status:
        raise CudaError(f"{function} failed with {status.name}")
    return results[0] if len(results) == 1 else results
