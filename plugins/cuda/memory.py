"""Arrays in a GPU's memory."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .device import current_index
from .driver import call, core, cuda_errors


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


@cuda_errors()
def to_device(array: np.ndarray) -> Tensor:
    """A copy on the calling thread's GPU, for constants that any stream may read from now on."""
    array = np.ascontiguousarray(array)
    device = core().Device(current_index())
    device.set_current()
    stream = device.create_stream()  # it is freed on this one too, whichever thread drops it
    buffer = device.allocate(max(1, array.nbytes), stream=stream)
    call("cuMemcpyAsync", int(buffer.handle), array.ctypes.data, array.nbytes, int(stream.handle))
    stream.sync()
    return Tensor(int(buffer.handle), array.shape, array.dtype, buffer)
