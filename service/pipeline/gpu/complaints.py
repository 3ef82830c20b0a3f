"""Keeps NVDEC's complaints from landing among a command's results.

PyNvVideoCodec calls `printf` for a frame that it finds damaged. So while it decodes, C's `stdout`
is a pipe, as glibc allows. Python's own output does not use that variable.
"""

import ctypes
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

COMPLAINT = re.compile(rb"Decode Error occurred for picture -?\d+\n")
UNBUFFERED = 2  # _IONBF


class _Pipe:
    def __init__(self) -> None:
        self._libc = libc = ctypes.CDLL(None)
        self._output, entrance = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        libc.fdopen.restype = ctypes.c_void_p
        self._file = ctypes.c_void_p(libc.fdopen(entrance, b"w"))
        libc.setvbuf(self._file, None, UNBUFFERED, ctypes.c_size_t(0))
        self._stdout = ctypes.c_void_p.in_dll(libc, "stdout")
        self._usual = ctypes.c_void_p(self._stdout.value)
        self._lock = threading.Lock()
        self._listeners = 0

    def join(self) -> None:
        with self._lock:
            self._listeners += 1
            self._stdout.value = self._file.value

    def leave(self) -> None:
        """What other C code has printed meanwhile is passed on."""
        with self._lock:
            self._listeners -= 1
            if not self._listeners:
                self._stdout.value = self._usual.value
            with suppress(BlockingIOError):
                other = COMPLAINT.sub(b"", os.read(self._output, 1 << 20))
                self._libc.fputs(other, self._usual)


_pipe, _making = cache(_Pipe), threading.Lock()


@contextmanager
def dropped() -> Iterator[None]:
    if sys.platform != "linux":
        yield
        return
    with _making:
        pipe = _pipe()
    pipe.join()
    try:
        yield
    finally:
        pipe.leave()
