"""Streams, and the graphs that are recorded on them."""

import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from .device import current_index, has_memory_pools
from .driver import bindings, call, core, cuda_errors
from .memory import Tensor


def copy(target: int, source: int, size: int, stream: int) -> None:
    """Between any two addresses, on the host or the device."""
    call("cuMemcpyAsync", target, source, size, stream)


def copy_many(copies: Sequence[tuple[int, int, int]], stream: int) -> None:
    """Each is a target, a source and a size. They take one call of the driver."""
    attributes = bindings().CUmemcpyAttributes()
    attributes.srcAccessOrder = bindings().CUmemcpySrcAccessOrder.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
    targets, sources, sizes = zip(*copies, strict=True)
    pointers = [list(map(bindings().CUdeviceptr, column)) for column in (targets, sources)]
    call("cuMemcpyBatchAsync", *pointers, sizes, len(copies), [attributes], [0], 1, stream)


def zero(tensor: Tensor, stream: int) -> None:
    call("cuMemsetD8Async", tensor.address, 0, tensor.nbytes, stream)


class Stream:
    """A queue of work on the calling thread's GPU.

    It owns the memory and the graphs that are made through it, and closing it frees them all.
    """

    @cuda_errors()
    def __init__(self, urgent: bool = False) -> None:
        """The GPU starts the kernels of an `urgent` stream before those that wait in others."""
        options = core().StreamOptions(priority=-1 if urgent else None)
        device = core().Device(current_index())
        self._stream = device.create_stream(options=options)
        self.handle = int(self._stream.handle)
        self._owned = ExitStack()  # closed in reverse order
        self._owned.callback(self._stream.close)
        if has_memory_pools(device.device_id):
            # A pool of its own gives memory back to the driver; CUDA's shared one would keep it.
            self._memory = core().DeviceMemoryResource(device, core().DeviceMemoryResourceOptions())
            self._owned.callback(self._memory.close)
        else:
            self._memory = device.memory_resource  # there it is plain cuMemAlloc and cuMemFree
        self._owned.callback(self.wait)  # memory is freed in the stream's order

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
        tensor = self.borrow(shape, dtype)
        self._owned.callback(tensor.buffer.close)
        return tensor

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
        tensor = self.empty(shape, dtype)
        zero(tensor, self.handle)
        return tensor

    @cuda_errors()
    def borrow(self, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
        """A tensor that is freed as soon as it is no longer held."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = self._memory.allocate(max(1, size), stream=self._stream)
        return Tensor(int(buffer.handle), shape, np.dtype(dtype), buffer)

    @cuda_errors()
    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Zeroed host memory that the GPU can copy, read and write without the CPU's help."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = core().LegacyPinnedMemoryResource().allocate(size, stream=self._stream)
        self._owned.callback(buffer.close)
        memory = (ctypes.c_byte * size).from_address(int(buffer.handle))
        ctypes.memset(memory, 0, size)
        return np.ctypeslib.as_array(memory).view(dtype).reshape(shape)

    def upload(self, target: Tensor, array: np.ndarray) -> None:
        """Fill the start of `target`. The array may be changed again once this returns."""
        array = np.ascontiguousarray(array, target.dtype)
        copy(target.address, array.ctypes.data, array.nbytes, self.handle)

    def download(self, tensor: Tensor) -> np.ndarray:
        array = np.empty(tensor.shape, tensor.dtype)
        copy(array.ctypes.data, tensor.address, tensor.nbytes, self.handle)
        self.wait()
        return array

    @cuda_errors()
    def time(self, work: Callable[[], None], repeats: int) -> float:
        """The GPU's seconds for what `work` puts on this stream: the best of three rounds."""

        def repeated() -> None:
            for _ in range(repeats):
                work()

        options = core().EventOptions(timing_enabled=True)
        graph = self._record(repeated)
        marks = []
        for _ in range(4):  # the first warms up, and the others are queued before it ends
            graph.launch(self._stream)
            marks.append(self._stream.record(options=options))
        self.wait()
        graph.close()
        return min(end - start for start, end in pairwise(marks)) / 1e3 / repeats

    @cuda_errors()
    def wait(self) -> None:
        self._stream.sync()

    @cuda_errors()
    def capture(self, work: Callable[[], None]) -> "Graph":
        """Record what `work` puts on this stream. It runs once first, to load its kernels."""
        work()
        self.wait()
        graph = self._record(work)
        self._owned.callback(graph.close)
        return Graph(graph, self._stream)

    def _record(self, work: Callable[[], None]) -> Any:
        recording = self._stream.create_graph_builder().begin_building()
        try:
            work()
        finally:
            recording.end_building()
        graph = recording.complete()
        recording.close()
        return graph

    @cuda_errors()
    def close(self) -> None:
        if not self._stream.is_closed:
            with self._owned:
                self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@dataclass(frozen=True)
class Graph:
    _graph: Any
    _stream: Any

    @cuda_errors()
    def launch(self) -> None:
        self._graph.launch(self._stream)
