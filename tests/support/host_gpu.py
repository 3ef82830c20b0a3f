"""Runs a real `GpuLane` and its kernels' source on the CPU.

It shows that their logic, tables and arguments are right. It cannot show what NVRTC, the driver or
a GPU's timing make of them: `tests/gpu` does.
"""

import ctypes
import shutil
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from yoloserve.engines.backends.runner import GpuRunner
from yoloserve.plugins import cuda
from yoloserve.plugins.cuda import kernels
from yoloserve.plugins.cuda.compiler import HEADERS
from yoloserve.service.pipeline.gpu.comparison import run_views
from yoloserve.service.pipeline.gpu.lane import RESIZE
from yoloserve.service.pipeline.gpu.records import Layout

KERNELS = {
    "resize.cu": ["resize_darknet", "resize_opencv"],
    "nms.cu": ["collect", "collect_best", "suppress"],
    "yolo.cu": ["yolo_all", "yolo_best"],
}
ONE_KERNEL = threading.Lock()  # their threads' state is static


def use_host_gpu(monkeypatch):
    if not shutil.which("c++"):
        pytest.skip("there is no c++ on PATH")
    monkeypatch.setattr(kernels, "load", lambda source, dtype: HostModule(compiled(source)))
    monkeypatch.setattr(cuda, "to_device", tensor_of)
    monkeypatch.setattr(cuda, "copy", lambda to, source, size, _: ctypes.memmove(to, source, size))
    monkeypatch.setattr(cuda, "copy_many", lambda all, _: [ctypes.memmove(*one) for one in all])


@cache
def compiled(source):
    exports = " ".join(f"EXPORT({name})" for name in KERNELS[source.name])
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = ["c++", "-std=c++20", "-shared", "-fPIC", "-fno-gnu-unique", "-o", library]
        command += ["-I", HEADERS, "-I", RESIZE.parent]
        command += [f'-DSOURCE="{source}"', f"-DEXPORTS={exports}"]
        if "sync" not in source.read_text():
            command += ["-DINDEPENDENT_THREADS"]
        if "slot.cuh" in source.read_text():
            command += ["-DHAS_SLOTS"]
        subprocess.run([*command, Path(__file__).with_suffix(".cpp")], check=True)
        return ctypes.CDLL(library)


class HostModule:
    def __init__(self, library):
        self._library = library

    def launch(self, name, arguments, *, grid, threads, stream):
        if name == "stamp":  # it reads the GPU's clock
            return
        values = [kernels.to_c(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        function = self._library[f"launch_{name}"]
        function.restype = ctypes.c_bool
        with ONE_KERNEL:
            assert function(*grid, *[1] * (2 - len(grid)), threads, pointers), "threads diverged"


def tensor_of(array):
    return cuda.Tensor(array.ctypes.data, array.shape, array.dtype, array)


class HostStream:
    """Work is done at once, and a graph repeats the calls that it was recorded from."""

    handle = 0

    def __init__(self, urgent=False):
        pass

    def pinned(self, shape, dtype):
        return np.zeros(shape, dtype)

    def zeros(self, shape, dtype):
        return tensor_of(np.zeros(shape, dtype))

    def empty(self, shape, dtype):
        tensor = self.zeros(shape, dtype)
        ctypes.memset(tensor.address, 0xFF, tensor.nbytes)
        return tensor

    borrow = empty

    def upload(self, target, array):
        target.buffer[: len(array)] = array

    def download(self, tensor):
        data = ctypes.string_at(tensor.address, tensor.nbytes)
        return np.frombuffer(data, tensor.dtype).reshape(tensor.shape)

    def capture(self, work):
        work()
        return SimpleNamespace(launch=work)

    def wait(self):
        pass

    def close(self):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


class HostRunner(GpuRunner):
    """`network` takes inputs, and gives their predictions. They are cut into two heads."""

    def __init__(self, model, network, batch_sizes=(1, 4)):
        self.gpu = SimpleNamespace(activate=lambda: None, activate_once=lambda: None)
        self.stream, self.batch_sizes, self._network = HostStream(), batch_sizes, network
        most, entries, first = batch_sizes[-1], 5 + len(model.labels), model.predictions // 3
        self.input = self.stream.zeros((most, *model.input_shape), np.float32)
        self.predictions = [
            self.stream.zeros((most, rows, entries), np.float32)
            for rows in (first, model.predictions - first)
        ]

    def enqueue(self, batch, threshold=None):
        """What it may leave unwritten it spoils, so that no caller can rely on that."""
        predictions = np.array(self._network(self.input.buffer[:batch]))
        if threshold:
            predictions[predictions[..., 4] <= self.stream.download(threshold), 5:] = 1e6
        parts = np.split(predictions, self.predictions[0].shape[1:2], 1)
        for head, part in zip(self.predictions, parts, strict=True):
            head.buffer[:batch] = part

    def close(self):
        pass


def upload(address, size):
    return tensor_of(np.frombuffer(ctypes.string_at(address, size), np.uint8))


def run_picture(lane, picture, views):
    """One batch. `views` are pairs of a window and a query."""
    picture = np.ascontiguousarray(picture)
    height, width, channels = picture.shape
    return run_views(lane, Layout.dense(width, height, channels), picture.ctypes.data, views)
