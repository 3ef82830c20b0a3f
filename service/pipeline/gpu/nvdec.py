"""H.264 and H.265 in a GPU's video hardware, NVDEC, through PyNvVideoCodec."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache
from types import ModuleType

import numpy as np

from yoloserve.plugins import cuda
from yoloserve.plugins.errors import CudaError, Error, OutOfGpuMemory

from . import complaints
from .frame import GpuFrame, VideoDecoder, VideoFormat, frame_store

CODECS = {"h264": "H264", "hevc": "HEVC"}  # FFmpeg's names, and NVDEC's
CLOCK_WRAP = 2**31  # the milliseconds that go with a packet must stay below this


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


def _failure(error: Exception) -> NvDecError:
    """The library raises many kinds of exception, and after any of them the CPU can take over."""
    return NvDecError(f"NVDEC has failed: {' '.join(str(error).split())}")


class NvDecoder:
    """For frames of one format: the library would scale any others to it."""

    def __init__(self, gpu: cuda.Gpu, stream: cuda.Stream, video: VideoFormat) -> None:
        nvc = library()
        self.format = video.frames
        self._held: list[object] = []
        self._packet = nvc.PacketData()
        self._packet.decode_flag = 0 if video.reorders else int(nvc.VideoPacketFlag.ENDOFPICTURE)
        latencies = nvc.DisplayDecodeLatencyType
        self._decoder = nvc.CreateDecoder(
            gpuid=gpu.index,
            codec=getattr(nvc.cudaVideoCodec, CODECS[video.codec]),
            cudacontext=cuda.current_context(),
            cudastream=stream.handle,
            usedevicememory=True,
            latency=latencies.NATIVE if video.reorders else latencies.LOW,
        )

    def decode(self, address: int, length: int, milliseconds: int) -> list[tuple[int, int]]:
        """The frames now due: their addresses, which the next call overwrites, and their times.

        A length of 0 ends the stream, which makes all its frames due.
        """
        packet, self._held = self._packet, []
        packet.bsl_data, packet.bsl, packet.pts = address, length, milliseconds
        try:
            self._held = frames = self._decoder.Decode(packet)  # for as long as they may be read
        except Exception as error:
            raise _failure(error) from error
        if any(frame.framesize() != self.format.nbytes for frame in frames):
            raise NvDecError("NVDEC gives frames of another size than the CPU's decoder")
        return [(frame.GetPtrToPlane(0), frame.getPTS()) for frame in frames]

    def close(self) -> None:
        self._held = []
        del self._decoder


class DecoderGroup:
    """Decoders that one thread drives. The frames of several packets are kept in one batch."""

    def __init__(self, gpu: cuda.Gpu) -> None:
        gpu.activate()
        self._gpu, self._store = gpu, frame_store(gpu)
        self._stream = cuda.Stream(urgent=True)
        self._copies: list[tuple[GpuFrame, tuple[int, int, int]]] = []  # each holds its target

    def open(self, video: VideoFormat) -> NvDecoder:
        try:
            return NvDecoder(self._gpu, self._stream, video)
        except NvDecError:
            raise
        except Exception as error:
            raise _failure(error) from error

    def decode(
        self, decoder: NvDecoder, address: int, length: int, milliseconds: int
    ) -> list[tuple[GpuFrame, int]]:
        """The frames are whole after `finish`, which must come before the decoder's next packet."""
        frames = []
        for source, time_due in decoder.decode(address, length, milliseconds):
            try:
                frame, target = self._store.empty(decoder.format)
            except OutOfGpuMemory as error:
                raise NvDecError(str(error)) from None
            self._copies.append((frame, (target, source, decoder.format.nbytes)))
            frames.append((frame, time_due))
        return frames

    def decode_many(
        self, decoder: NvDecoder, packets: Iterable[tuple[int, int, int]]
    ) -> list[GpuFrame]:
        """As `VideoDecoder`'s, with the arguments of `decode` for each packet."""
        frames: list[GpuFrame] = []
        with complaints.dropped():
            for packet in packets:
                frames += [frame for frame, _ in self.decode(decoder, *packet)]
                self.finish()
        return frames

    def finish(self) -> None:
        copies, self._copies = self._copies, []
        if copies:
            cuda.copy_many([copy for _, copy in copies], self._stream.handle)
            self._stream.wait()

    def close(self) -> None:
        with suppress(CudaError):  # a GPU that has failed is for the lanes' health check to report
            self._stream.close()


def _address_of(data: bytes) -> int:
    return np.frombuffer(data, np.uint8).ctypes.data


class LocalDecoder(VideoDecoder):
    """For a process that has the GPU itself."""

    def __init__(self, gpu: cuda.Gpu, video: VideoFormat) -> None:
        self._gpu = gpu
        with ExitStack() as opened:
            self._group = opened.enter_context(closing(DecoderGroup(gpu)))
            self._decoder = opened.enter_context(closing(self._group.open(video)))
            self._opened = opened.pop_all()

    def decode(self, data: bytes, milliseconds: int) -> list[tuple[GpuFrame, int]]:
        self._gpu.activate_once()
        frames = self._group.decode(self._decoder, _address_of(data), len(data), milliseconds)
        self._group.finish()
        return frames

    def decode_many(self, packets: Sequence[tuple[bytes, int]]) -> list[GpuFrame]:
        self._gpu.activate_once()
        placed = [(_address_of(data), len(data), time) for data, time in packets]
        return self._group.decode_many(self._decoder, placed)

    def close(self) -> None:
        self._gpu.activate()
        self._opened.close()
