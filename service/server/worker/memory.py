"""Memory that a replica or a host shares with its GPU's worker."""

import ctypes
import mmap
import os
import threading
import weakref
from collections import defaultdict, deque

import numpy as np

from yoloserve.engines.errors import EngineError

from ...pipeline.gpu.link import Shared

SIZE = 64 << 30  # of addresses; only the pages that are in use take memory
KEPT_BYTES = 32 << 20  # of unused pieces, whose pages are not given back
SMALLEST = 1 << 16


class _Piece(Shared):
    __slots__ = ("returned",)
    returned: deque[tuple[int, int]]

    def __del__(self) -> None:  # on any thread at any time, so it can take no lock
        self.returned.append((self.place, self.array.nbytes))


class SharedMemory:
    """A file with no name, so it needs no room in /dev/shm, and goes with its last process."""

    def __init__(self) -> None:
        # Not `os.memfd_create`, which conda's Pythons lack.
        self.file: int = ctypes.CDLL(None).memfd_create(b"yoloserve", 1)
        weakref.finalize(self, os.close, self.file)
        os.ftruncate(self.file, SIZE)
        self.bytes = mmap.mmap(self.file, SIZE)
        self._returned: deque[tuple[int, int]] = deque()
        self._unused: defaultdict[int, list[tuple[int, bool]]] = defaultdict(list)  # by size
        self._end = self._kept = 0
        self._lock = threading.Lock()

    def share(self, array: np.ndarray) -> Shared:
        place = self._take(_rounded(array.nbytes))
        piece = _Piece(np.ndarray(array.shape, array.dtype, self.bytes, place), place)
        piece.returned = self._returned
        piece.array[...] = array
        return piece

    def collect(self) -> None:
        """Make the pieces that are no longer held free."""
        with self._lock:
            while self._returned:
                place, size = self._returned.pop()
                size = _rounded(size)
                if has_pages := self._kept + size <= KEPT_BYTES:
                    self._kept += size
                    self._unused[size].append((place, has_pages))
                else:
                    self.bytes.madvise(mmap.MADV_REMOVE, place, size)
                    self._unused[size].insert(0, (place, has_pages))

    def _take(self, size: int) -> int:
        with self._lock:
            if self._unused[size]:
                place, has_pages = self._unused[size].pop()
                self._kept -= size * has_pages
                return place
            if self._end + size > SIZE:
                raise EngineError("the memory that is shared with the GPU's worker is full")
            self._end += size
            return self._end - size


def _rounded(size: int) -> int:
    return max(SMALLEST, 1 << (size - 1).bit_length())
