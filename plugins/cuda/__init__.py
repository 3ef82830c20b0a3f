"""The one owner of device memory, streams, graphs and CUDA's error checks."""

import ctypes
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import CudaError

THREADS_OWN_STREAM = 2  # CU_STREAM_PER_THREAD


@cache
def driver() -> ModuleType:
    from cuda.bindings import driver

    return driver


def call(function: str, *arguments: object) -> Any:
    """Call the driver. Raises on a failure, and otherwise returns the call's result."""
    status, *results = getattr(driver(), function)(*arguments)
    if status:
        raise CudaError(f"{function} failed with {status.name}")
    return results[0] if results else None


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    memory: int

    def activate(self) -> None:
        """Make this the calling thread's GPU."""
        call("cuCtxSetCurrent", _primary_context(self.index))


@cache
def _primary_context(index: int) -> object:
    device = call("cuDeviceGet", index)
    # Sleep while waiting for the GPU: spinning would take a core from decoding and HTTP.
    call("cuDevicePrimaryCtxSetFlags", device, driver().CUctx_flags.CU_CTX_SCHED_BLOCKING_SYNC)
    return call("cuDevicePrimaryCtxRetain", device)


def driver_version() -> int:
    """Such as 13000 for CUDA 13.0. It needs no bindings; with no driver it raises OSError."""
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def gpus() -> list[Gpu]:
    """The GPUs that this process may use. Raises if the driver cannot start."""
    try:
        call("cuInit", 0)
    except ImportError as error:
        raise CudaError("cuda-bindings is not installed") from error
    except RuntimeError as error:
        raise CudaError("no NVIDIA driver (libcuda.so.1) was found") from error
    if (version := driver_version()) < 13000:
        raise CudaError(f"the driver is for CUDA {version // 1000}; install driver 580 or later")
    found = []
    for index in range(call("cuDeviceGetCount")):
        device = call("cuDeviceGet", index)
        name = call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        found.append(Gpu(index, name, capability(device), call("cuDeviceTotalMem", device)))
    return found


def capability(device: object) -> tuple[int, int]:
    names = driver().CUdevice_attribute
    return (
        call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
        call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
    )


def _release_with(owner: object, function: str, handle: object) -> None:
    # Collection may happen on any thread, and the end of the process frees everything anyway.
    context = call("cuCtxGetCurrent")

    def release() -> None:
        driver().cuCtxPushCurrent(context)
        getattr(driver(), function)(handle)
        driver().cuCtxPopCurrent()

    weakref.finalize(owner, release).atexit = False


@dataclass(frozen=True)
class Tensor:
    """A dense array in device memory. It does not own that memory."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def first(self, count: int) -> "Tensor":
        return Tensor(self.address, (count, *self.shape[1:]), self.dtype)

    def __getitem__(self, index: int) -> "Tensor":
        step = self.nbytes // self.shape[0]
        return Tensor(self.address + index * step, self.shape[1:], self.dtype)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
    """A new tensor. It is freed when it is collected: keep it while its views are in use."""
    address = call("cuMemAlloc", max(1, math.prod(shape) * np.dtype(dtype).itemsize))
    tensor = Tensor(int(address), shape, np.dtype(dtype))
    _release_with(tensor, "cuMemFree", address)
    return tensor


def pinned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeroed host memory that the GPU can copy, read and write without the CPU's help."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    address = int(call("cuMemAllocHost", size))
    memory = (ctypes.c_byte * size).from_address(address)
    _release_with(memory, "cuMemFreeHost", address)
    ctypes.memset(memory, 0, size)
    return np.ctypeslib.as_array(memory).view(dtype).reshape(shape)


def to_device(array: np.ndarray) -> Tensor:
    tensor, array = empty(array.shape, array.dtype), np.ascontiguousarray(array)
    call("cuMemcpyAsync", tensor.address, array.ctypes.data, array.nbytes, THREADS_OWN_STREAM)
    call("cuStreamSynchronize", THREADS_OWN_STREAM)
    return tensor


class Stream:
    """It is never destroyed: nvImageCodec frees memory on it at a time of its own choosing."""

    def __init__(self) -> None:
        flags = driver().CUstream_flags.CU_STREAM_NON_BLOCKING
        self.handle = int(call("cuStreamCreate", flags))

    def wait(self) -> None:
        call("cuStreamSynchronize", self.handle)

    def copy(self, target: int, source: int, size: int) -> None:
        call("cuMemcpyAsync", target, source, size, self.handle)

    def download(self, tensor: Tensor) -> np.ndarray:
        array = np.empty(tensor.shape, tensor.dtype)
        self.copy(array.ctypes.data, tensor.address, tensor.nbytes)
        self.wait()
        return array

    def capture(self, work: Callable[[], None]) -> "Graph":
        """Record what `work` puts on this stream. It runs once first, to load its kernels."""
        work()
        self.wait()
        mode = driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call("cuStreamBeginCapture", self.handle, mode)
        try:
            work()
        finally:
            recording = call("cuStreamEndCapture", self.handle)
        graph = Graph(call("cuGraphInstantiate", recording, 0), self)
        call("cuGraphDestroy", recording)
        return graph


class Graph:
    def __init__(self, handle: object, stream: Stream) -> None:
        self._handle, self._stream = handle, stream
        _release_with(self, "cuGraphExecDestroy", handle)

    def launch(self) -> None:
        call("cuGraphLaunch", self._handle, self._stream.handle)
