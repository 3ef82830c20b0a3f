"""Finds the GPUs, and selects one for a thread."""

import ctypes
import threading
from dataclasses import dataclass
from functools import cache

from ..errors import CudaError
from .driver import bindings, call, core, cuda_errors

_thread = threading.local()


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    memory: int  # in bytes, used or not
    shared_memory: int = 0  # the most bytes of it that one block of threads can have
    multiprocessors: int = 0
    has_memory_pools: bool = True  # a cloud's fraction of a GPU may lack them

    def __str__(self) -> str:
        return "{} (compute capability {}.{})".format(self.name, *self.capability)

    @property
    def tensor_memory(self) -> int:
        """The columns of it that one block can have. The driver does not tell; Triton has these."""
        if self.capability[0] not in (10, 11):
            return 0
        return 576 if self.capability == (10, 7) else 512

    @cuda_errors()
    def activate(self) -> None:
        """Make this the calling thread's GPU."""
        _sleep_while_waiting(self.index)
        core().Device(self.index).set_current()

    def activate_once(self) -> None:
        """For threads of our own, in which no other code selects a GPU. It saves a driver call."""
        if getattr(_thread, "gpu_index", None) != self.index:
            self.activate()
            _thread.gpu_index = self.index

    def free_memory(self) -> int:
        """The bytes that no process is using. Asking activates the GPU, which takes some."""
        self.activate()
        free, _total = call("cuMemGetInfo")
        return free


@cache
def _sleep_while_waiting(index: int) -> None:
    """By default a thread spins while it waits, which would take a core from decoding and HTTP."""
    blocking = bindings().CUctx_flags.CU_CTX_SCHED_BLOCKING_SYNC
    call("cuDevicePrimaryCtxSetFlags", call("cuDeviceGet", index), blocking)


def driver_version() -> int:
    """Such as 13000 for CUDA 13.0. It needs no Python package; with no driver it raises OSError."""
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def gpus() -> list[Gpu]:
    """The GPUs that this process may use. Raises if the driver cannot start."""
    try:
        version = driver_version()
    except OSError as error:
        raise CudaError("no NVIDIA driver (libcuda.so.1) was found") from error
    if version < 13000:
        raise CudaError(f"the driver is for CUDA {version // 1000}; install driver 580 or later")
    try:
        core()
    except ImportError as error:
        raise CudaError("cuda-core is not installed; install your GPU's extra again") from error
    with cuda_errors():
        return [
            Gpu(
                index=device.device_id,
                name=device.name,
                capability=tuple(device.compute_capability),
                memory=call("cuDeviceTotalMem", device.device_id),
                shared_memory=device.properties.max_shared_memory_per_block_optin,
                multiprocessors=device.properties.multiprocessor_count,
                has_memory_pools=has_memory_pools(device.device_id),
            )
            for device in core().Device.get_all_devices()
        ]


def gpu_named(name: str) -> Gpu:
    """For a child process, which is to use the kind of GPU that its parent has chosen."""
    return next(gpu for gpu in gpus() if gpu.name == name)


def has_memory_pools(index: int) -> bool:
    return bool(core().Device(index).properties.memory_pools_supported)


def current_index() -> int:
    """The GPU of the calling thread, which TensorRT or a user's program may have selected."""
    return int(call("cuCtxGetDevice"))


def current_context() -> int:
    """The handle of the calling thread's context, for libraries that ask for one."""
    return int(call("cuCtxGetCurrent"))
