"""Settings of the interpreter and of malloc, for a server's processes and those that feed a GPU."""

import ctypes
import gc

import cv2

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def tune_process() -> None:
    cv2.setNumThreads(1)  # requests, or files, fill the cores already
    # A reply is hundreds of dicts, none of them in a cycle. And with Python's threshold, the hub's
    # frames bring full collections, each of which stops it for over 100 ms.
    gc.set_threshold(10_000)
    # Left alone, malloc gives each body's memory back to the system, and faults it in again.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_TRIM_THRESHOLD, 64 << 20)
    mallopt(M_MMAP_THRESHOLD, 16 << 20)


def return_freed_memory() -> None:
    """Let each thread's heap keep little of what it has freed. That costs about 3% of the rate.

    On the CPU every model has threads for each core, and together they would keep more memory than
    the model itself takes.
    """
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 1 << 20)
