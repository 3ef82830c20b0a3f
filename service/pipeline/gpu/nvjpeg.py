"""The few calls of nvJPEG that decode batches of JPEGs.

NVIDIA's Python package for it, nvImageCodec, gives up the interpreter's lock several times for each
image, and then queues for it behind the HTTP server. These calls give it up once for each batch.
"""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from enum import IntEnum
from functools import cache

import numpy as np

from yoloserve.plugins.errors import Error

# From nvjpeg.h.
OUTPUT_RGB_INTERLEAVED, ARCH_MISMATCH = 5, 7
SMOOTH_CHROMA = 1 << 5  # with this, its pixels are the CPU decoder's


class Backend(IntEnum):
    """Where the Huffman codes are read, which is most of the work."""

    HYBRID = 1  # on the calling thread
    CUDA = 2  # in a kernel, which takes as long for one baseline file as for a hundred
    HARDWARE = 3


class NvJpegError(Error):
    """nvJPEG is missing, finds no hardware, or could not decode a batch."""


class NoJpegHardware(NvJpegError):
    pass


@cache
def _libraries() -> tuple[ctypes.CDLL, ctypes.CDLL]:
    """The library twice: calls through the second keep the interpreter's lock."""
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        path = load_nvidia_dynamic_lib("nvjpeg").abs_path
    except DynamicLibNotFoundError:
        raise NvJpegError("nvJPEG is not installed; each GPU extra brings it") from None
    return ctypes.CDLL(path), ctypes.PyDLL(path)


def require_library() -> None:
    _libraries()


class NvJpeg:
    """For the calling thread's GPU, and one thread at a time."""

    def __init__(self, backend: Backend) -> None:
        self._slow, self._quick = _libraries()
        self._handle, self._state, self._parsed = c_void_p(), c_void_p(), c_void_p()
        create = self._slow.nvjpegCreateEx
        status = create(backend, None, None, SMOOTH_CHROMA, byref(self._handle))
        if status == ARCH_MISMATCH:
            raise NoJpegHardware("this GPU has no JPEG hardware")
        _check(status, "start (a container needs the driver capability `video`)")
        _check(self._slow.nvjpegJpegStateCreate(self._handle, byref(self._state)), "start")
        _check(self._slow.nvjpegJpegStreamCreate(self._handle, byref(self._parsed)), "start")
        if backend == Backend.HARDWARE:
            # Only after this call, whatever its sizes, does it reuse memory from batch to batch.
            preallocate, sizes = self._slow.nvjpegDecodeBatchedPreAllocate, (1, 1, 1, 0)
            _check(preallocate(self._handle, self._state, *sizes, OUTPUT_RGB_INTERLEAVED), "start")

    def takes(self, file: int, length: int) -> bool:
        """Whether its backend reads the file at that address."""
        library, handle, parsed, refused = self._quick, self._handle, self._parsed, c_int(1)
        if not library.nvjpegJpegStreamParseHeader(
            handle, c_void_p(file), c_size_t(length), parsed
        ):
            library.nvjpegDecodeBatchedSupported(handle, parsed, byref(refused))
        return not refused.value

    def decode(
        self,
        files: np.ndarray,
        lengths: np.ndarray,
        widths: np.ndarray,
        addresses: Sequence[int],
        stream: int,
    ) -> None:
        """Put on `stream` the work of writing each file's dense RGB pixels to its address."""
        count = len(files)
        destinations = np.zeros((count, 2, 4), np.int64)  # nvjpegImage_t: channels, and pitches
        destinations[:, 0, 0], destinations[:, 1, 0] = addresses, 3 * widths
        arrays = [np.ascontiguousarray(one, np.int64) for one in (files, lengths, destinations)]
        initialize = self._quick.nvjpegDecodeBatchedInitialize
        _check(initialize(self._handle, self._state, count, 1, OUTPUT_RGB_INTERLEAVED), "decode")
        pointers = map(c_void_p, [*(array.ctypes.data for array in arrays), stream])
        _check(self._slow.nvjpegDecodeBatched(self._handle, self._state, *pointers), "decode")

    def close(self) -> None:
        self._slow.nvjpegJpegStreamDestroy(self._parsed)
        self._slow.nvjpegJpegStateDestroy(self._state)
        self._slow.nvjpegDestroy(self._handle)


def _check(status: int, action: str) -> None:
    if status:
        raise NvJpegError(f"nvJPEG could not {action}: status {status}")
