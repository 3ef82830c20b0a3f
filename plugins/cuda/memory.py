"""Arrays in a GPU's memory."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .device import current_index
from .driver import call, core, cuda_errors

THREADS_OWN_STREAM = 2  # CU_STREAM_PER_THREAD


@dataclass(frozen=True)
class Tensor:
    """A dense array in device memory."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    # The memory lasts as long as a tensor holds this. It is None for memory that TensorRT owns.
    buffer: Any = field(default=None, repr=False, compare=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def first(self, count: int) -> "Tensor":
        return replace(self, shape=(count, *self.shape[1:]))

    def __getitem__(self, index: int) -> "Tensor":
        step = self.nbytes // self.shape[0]
        return replace(self, address=self.address + index * step, shape=self.shape[1:])


class Pool:
    """Memory on the calling thread's GPU. A tensor's share returns when it is no longer held.

    The pool keeps up to `keep` bytes for the next tensors, as asking the driver takes milliseconds.
    """

    @cuda_errors()
    def __init__(self, keep: int = 0) -> None:
        options = core().DeviceMemoryResourceOptions()
        self._resource = core().DeviceMemoryResource(current_index(), options)
        self._resource.attributes.release_threshold = keep

    @cuda_errors()
    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, stream: Any) -> Tensor:
        """`stream` is a stream of `cuda.core`: see `Stream.empty`."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = self._resource.allocate(max(1, size), stream=stream)
        return Tensor(int(buffer.handle), shape, np.dtype(dtype), buffer)

    def close(self) -> None:
        self._resource.close()


@cuda_errors()
def to_device(array: np.ndarray) -> Tensor:
    """A copy on the calling thread's GPU, for constants that any stream may read from now on."""
    array = np.ascontiguousarray(array)
    device = core().Device(current_index())
    device.set_current()
    buffer = device.allocate(max(1, array.nbytes), stream=core().PER_THREAD_DEFAULT_STREAM)
    call("cuMemcpyAsync", int(buffer.handle), array.ctypes.data, array.nbytes, THREADS_OWN_STREAM)
    call("cuStreamSynchronize", THREADS_OWN_STREAM)
    return Tensor(int(buffer.handle), array.shape, array.dtype, buffer)
