"""H.264 and H.265 in a GPU's video hardware, NVDEC, through PyNvVideoCodec."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import ModuleType

import numpy as np

from yoloserve.plugins import cuda
from yoloserve.plugins.errors import CudaError, Error

from .frame import FrameFormat, GpuFrame, VideoDecoder, frame_store

CODECS = {"h264": "H264", "hevc": "HEVC"}  # FFmpeg's names, and NVDEC's
CLOCK_WRAP = 2**31  # the milliseconds that go with a packet must stay below this
# The driver frees one decoder at a time, in about 30 ms, and Python waits meanwhile. When many
# cameras go down together, these pauses let the event loop answer health checks in between.
CLOSING_PAUSE = 0.05  # seconds
_closing = threading.Lock()


class NvDecError(Error):
    """NVDEC is missing, or cannot decode this stream. The message reads well after "as"."""


@cache
def library() -> ModuleType:
    try:
        import PyNvVideoCodec
    except ModuleNotFoundError:
        raise NvDecError("PyNvVideoCodec is not installed; each GPU extra brings it") from None
    except (ImportError, RuntimeError):
        raise NvDecError(
            "the driver's video libraries are missing; a container needs the capability `video`"
        ) from None
    return PyNvVideoCodec


@contextmanager
def _failures() -> Iterator[None]:
    """The library raises many kinds of exception, and after any of them the CPU can take over."""
    try:
        yield
    except NvDecError:
        raise
    except Exception as error:
        raise NvDecError(f"NVDEC has failed: {' '.join(str(error).split())}") from error


class NvDecoder(VideoDecoder):
    """The library would scale frames of any other format to this one."""

    @_failures()
    def __init__(self, gpu: cuda.Gpu, codec: str, format: FrameFormat, reorders: bool) -> None:
        """A stream `reorders` if it has B-frames. Otherwise a packet gives its frame at once."""
        nvc = library()
        gpu.activate()
        self._format = format
        self._flags = 0 if reorders else int(nvc.VideoPacketFlag.ENDOFPICTURE)
        self._store = frame_store(gpu)
        self._stream = cuda.Stream(urgent=True)
        latencies = nvc.DisplayDecodeLatencyType
        self._decoder = nvc.CreateDecoder(
            gpuid=gpu.index,
            codec=getattr(nvc.cudaVideoCodec, CODECS[codec]),
            cudacontext=cuda.current_context(),
            cudastream=self._stream.handle,
            usedevicememory=True,
            latency=latencies.NATIVE if reorders else latencies.LOW,
        )

    @_failures()
    def decode(self, data: bytes, milliseconds: int) -> list[tuple[GpuFrame, int]]:
        packet = library().PacketData()
        packet.bsl_data, packet.bsl = np.frombuffer(data, np.uint8).ctypes.data, len(data)
        packet.pts, packet.decode_flag = milliseconds, self._flags
        frames = []
        for decoded in self._decoder.Decode(packet):
            size = decoded.framesize()
            if size != self._format.nbytes:
                raise NvDecError("NVDEC gives frames of another size than the CPU's decoder")
            # The library will write the next packet's frame over this one.
            frame, address = self._store.empty(self._format)
            cuda.copy(address, decoded.GetPtrToPlane(0), size, self._stream.handle)
            frames.append((frame, decoded.getPTS()))
        self._stream.wait()
        return frames

    def close(self) -> None:
        with _closing:
            del self._decoder
            time.sleep(CLOSING_PAUSE)
        with suppress(CudaError):  # a GPU that has failed is for the lanes' health check to report
            self._stream.close()
