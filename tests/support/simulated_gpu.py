"""A GPU for tests without one: our kernels run on the CPU, and so do stand-ins for NVIDIA's parts.

All of our code above the driver is the real one. `tests/gpu` has what only a GPU can show.
"""

import ctypes
import os
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np

from yoloserve.engines.backends import choice
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.build.loading import Loaded
from yoloserve.engines.errors import EngineError
from yoloserve.plugins import cuda
from yoloserve.service.imaging.jpeg import read_baseline, read_progressive
from yoloserve.service.pipeline.gpu import comparison, device, frame, jpeg_decoder, nvdec
from yoloserve.service.pipeline.gpu.nvjpeg import Backend, NvJpegError

from .frames import nv12_of
from .host_gpu import HostRunner, HostStream, use_host_gpu

MISSING = "9"  # with this as CUDA_VISIBLE_DEVICES, a process finds no GPU


def environment():
    """For a server's processes. Ray has to be told that there is a GPU."""
    folders = [Path(__file__).with_name("simulated"), Path(__file__).parents[2]]
    return {"PYTHONPATH": os.pathsep.join([*map(str, folders), os.environ.get("PYTHONPATH", "")])}


class SimulatedGpu(cuda.Gpu):
    def activate(self):
        pass


class NvJpeg:
    """It refuses a JPEG that is higher than wide, as the hardware does some kinds."""

    def __init__(self, backend):
        self.backend = backend

    def takes(self, file, length):
        data = ctypes.string_at(file, length)
        jpeg = read_baseline(data) or (self.backend == Backend.HYBRID and read_progressive(data))
        return bool(jpeg) and jpeg.width >= jpeg.height

    def decode(self, files, lengths, widths, addresses, stream):
        if not all(map(self.takes, files.tolist(), lengths.tolist())):
            raise NvJpegError("not supported")
        for file, length, address in zip(files.tolist(), lengths.tolist(), addresses, strict=True):
            data = np.frombuffer(ctypes.string_at(file, length), np.uint8)
            pixels = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
            ctypes.memmove(address, pixels.ctypes.data, pixels.nbytes)

    def close(self):
        pass


class NvVideoDecoder:
    def __init__(self, codec, **_):
        self._codec = av.CodecContext.create(codec, "r")
        self._codec.thread_count = 1

    def Decode(self, given):
        """As the library, it only prints a line about damage."""
        packet, frames = av.Packet(ctypes.string_at(given.bsl_data, given.bsl)), []
        packet.pts = given.pts
        try:
            frames = self._codec.decode(packet if given.bsl else None)
        except av.FFmpegError:
            self.complain()
        if any(frame.is_corrupt for frame in frames):
            self.complain()
        if not given.bsl:
            self._codec.flush_buffers()
        return [self._frame(nv12_of(one), one.pts) for one in frames]

    def complain(self):
        ctypes.CDLL(None).printf(b"Decode Error occurred for picture %d\n", 7)

    def _frame(self, planes, time):
        return SimpleNamespace(
            framesize=lambda: planes.nbytes,
            GetPtrToPlane=lambda _: planes.ctypes.data,
            getPTS=lambda: time,
        )


PY_NV_VIDEO_CODEC = SimpleNamespace(
    CreateDecoder=NvVideoDecoder,
    PacketData=SimpleNamespace,
    VideoPacketFlag=SimpleNamespace(ENDOFPICTURE=1),
    DisplayDecodeLatencyType=SimpleNamespace(NATIVE=0, LOW=1),
    cudaVideoCodec=SimpleNamespace(H264="h264", HEVC="hevc"),
)


def load_runners(model, options, gpu, count, fallbacks, backend):
    network = CpuRunner(model, threads=1)
    return Loaded([HostRunner(model, network.run, (1, 2)) for _ in range(count)], "fp16", ())


def gpus():
    is_missing = os.environ.get("CUDA_VISIBLE_DEVICES") == MISSING
    return [] if is_missing else [SimulatedGpu(0, "simulated", (9, 0), 8 << 30)]


def no_tensorrt():
    raise EngineError("no TensorRT")


def simulate_gpu(monkeypatch):
    use_host_gpu(monkeypatch)
    monkeypatch.setattr(cuda, "gpus", gpus)
    monkeypatch.setattr(cuda, "current_context", lambda: 0)
    monkeypatch.setattr(choice, "triton_version", lambda: "simulated")
    monkeypatch.setattr(choice, "tensorrt", no_tensorrt)
    for module in (cuda, device, frame, jpeg_decoder):
        monkeypatch.setattr(module, "Stream", HostStream)
    monkeypatch.setattr(device, "load_runners", load_runners)
    for check in ("check_lane", "check_decoder"):  # they are slow here, and have their own tests
        monkeypatch.setattr(comparison, check, lambda *_: None)
    monkeypatch.setattr(jpeg_decoder, "NvJpeg", NvJpeg)
    monkeypatch.setattr(nvdec, "library", lambda: PY_NV_VIDEO_CODEC)
