"""Which of nvJPEG's backends gets which JPEGs, on a simulated GPU."""

import threading
import timeit
from contextlib import closing
from functools import partial

import pytest

from tests.support import simulated_gpu
from tests.support.models import blob_picture, encode
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.service.pipeline.gpu import jpeg_backends, jpeg_decoder
from yoloserve.service.pipeline.gpu.executor import GpuExecutor
from yoloserve.service.pipeline.gpu.nvjpeg import Backend, NoJpegHardware
from yoloserve.service.pipeline.gpu.records import record_type
from yoloserve.service.pipeline.local import LocalPipeline
from yoloserve.service.query import Query

JPEG = encode(blob_picture((0, 1, 1)), ".jpg")


@pytest.fixture
def batches(monkeypatch):
    """Each one's backend and size, on a GPU with no JPEG hardware. `seconds` is by backend."""

    class Batches(list):
        seconds, clock = {Backend.HYBRID: 0.002, Backend.CUDA: 0}, 0

    class NvJpeg(simulated_gpu.NvJpeg):
        def __init__(self, backend):
            if backend == Backend.HARDWARE:
                raise NoJpegHardware("this GPU has no JPEG hardware")
            super().__init__(backend)

        def decode(self, files, *others):
            if files.min() == files.max() and others[0][0] != len(JPEG):  # the start's own
                seen.clock += seen.seconds[self.backend]
                return None
            seen.append((self.backend, len(files)))
            return super().decode(files, *others)

    seen = Batches()
    simulated_gpu.simulate_gpu(monkeypatch)
    monkeypatch.setattr(timeit, "repeat", partial(timeit.repeat, timer=lambda: seen.clock))
    monkeypatch.setattr(jpeg_decoder, "NvJpeg", NvJpeg)
    monkeypatch.setattr(jpeg_backends.comparison, "check_decoder", lambda one, *_: one.open())
    monkeypatch.setattr(jpeg_backends, "CUDA_BATCHES", (8, 12))
    monkeypatch.setattr(jpeg_backends, "available_cores", lambda: 2)
    return seen


def gather_first(monkeypatch, model, count):
    """The executor gets that many views at once, however slowly they are submitted."""
    put, size, lock = GpuExecutor.put, count * record_type(model).itemsize, threading.Lock()
    gathered = bytearray()

    def hold(executor, client, records):
        with lock:
            if len(gathered) < size:
                gathered.extend(records)
                records = bytes(gathered) if len(gathered) >= size else b""
        if records:
            put(executor, client, records)

    monkeypatch.setattr(GpuExecutor, "put", hold)


@pytest.mark.parametrize("cuda_is_quick", [True, False])
def test_without_hardware_a_crowd_goes_to_cuda_if_that_is_quicker(
    blobs, batches, monkeypatch, cuda_is_quick
):
    batches.seconds[Backend.CUDA] = 0 if cuda_is_quick else 0.1
    gather_first(monkeypatch, model := load_model(blobs), 30)
    with closing(LocalPipeline(model, choose_backend("auto"), Options())) as pipeline:
        futures = [pipeline.submit(JPEG, Query()) for _ in range(30)]
        assert {len(future.result(60).detections) for future in futures} == {1}
        assert any(backend == Backend.CUDA for backend, _ in batches) == cuda_is_quick
        assert all(size >= 8 for backend, size in batches if backend == Backend.CUDA)
        pipeline.submit(JPEG, Query()).result(60)
        assert batches[-1] == (Backend.HYBRID, 1)
        assert [one.kind for one in pipeline.fallbacks.so_far()] == ["no_jpeg_hardware"]
