"""A GPU's memory for pictures, which come and go thousands of times a second."""

import threading
from collections import OrderedDict, deque

import numpy as np

from yoloserve.plugins.cuda import Stream, Tensor
from yoloserve.plugins.errors import OutOfGpuMemory

KEPT_BYTES = 256 << 20  # of unused blocks


class Block:
    """It goes back to its `PictureMemory` when nothing holds it. No work may be using it then."""

    def __init__(self, tensor: Tensor, returned: deque[Tensor]) -> None:
        self.tensor = tensor
        self.address = tensor.address
        self._returned = returned

    def __del__(self) -> None:
        self._returned.append(self.tensor)  # on any thread at any time, so it can take no lock


class PictureMemory:
    """Reuses blocks itself, as each call of the driver gives up the interpreter's lock."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._returned: deque[Tensor] = deque()
        self._unused = OrderedDict[int, list[Tensor]]()  # by size
        self._unused_bytes = 0
        self._lock = threading.Lock()

    def take(self, size: int) -> Block:
        """At least that many bytes, which any stream may use at once."""
        step = 1 << max(16, size.bit_length() - 2)  # two sizes to each doubling
        size += -size % step
        with self._lock:
            while self._returned:
                self._keep(self._returned.pop())
            if self._unused.get(size):
                self._unused_bytes -= size
                return Block(self._unused[size].pop(), self._returned)
        try:
            tensor = self._stream.borrow((size,), np.uint8)
        except OutOfGpuMemory:
            with self._lock:
                self._drop_unused()
            tensor = self._stream.borrow((size,), np.uint8)
        self._stream.wait()
        return Block(tensor, self._returned)

    def _keep(self, tensor: Tensor) -> None:
        if tensor.nbytes > KEPT_BYTES:
            return
        self._unused.setdefault(tensor.nbytes, []).append(tensor)
        self._unused.move_to_end(tensor.nbytes)
        self._unused_bytes += tensor.nbytes
        while self._unused_bytes > KEPT_BYTES:  # from the size that has been out of use longest
            oldest = next(filter(None, self._unused.values()))
            self._unused_bytes -= oldest.pop().nbytes

    def _drop_unused(self) -> None:
        self._unused.clear()
        self._unused_bytes = 0

    def close(self) -> None:
        self._returned.clear()
        self._drop_unused()
