"""A camera's frames from the GPU's decoder, with the CPU's as a guide.

PyNvVideoCodec tells neither a stream's colours nor that its size has changed. So the CPU also
decodes the first keyframe, and each one that brings new parameters. That frame gives the format,
and NVDEC's own must equal it. So NVDEC never sees a size that is over the limit.
"""

import re
from collections.abc import Callable

import av
import numpy as np

from ...pipeline.gpu.frame import FrameFormat, GpuFrame, VideoDecoder
from ...pipeline.gpu.nvdec import CLOCK_WRAP, CODECS, NvDecError
from ..limits import decode_within
from ..pictures import pixel_aspect
from ..planes import format_of, planes_of
from .config import CameraConfig
from .frame import ITS_PICTURE, Frame

# A sequence parameter set: from its start code and header up to the next start code.
PARAMETERS = {
    "h264": re.compile(rb"\0\0\x01([\x27\x47\x67].+?)(?=\0\0[\0\x01]|\Z)", re.DOTALL),
    "hevc": re.compile(rb"\0\0\x01(\x42\x01.+?)(?=\0\0[\0\x01]|\Z)", re.DOTALL),
}
PATIENCE = 40  # packets that may give no frame; a codec holds back up to 16 frames, or 32 fields


class HardwareDecoder:
    """It raises NvDecError where the CPU has to take over. The first packet must be a keyframe."""

    def __init__(
        self,
        open_video: Callable[[str, FrameFormat, bool], VideoDecoder],
        config: CameraConfig,
        stream: av.VideoCodecContext,
    ) -> None:
        if stream.name not in CODECS or not config.address.startswith("rtsp"):
            raise NvDecError("NVDEC is used only for H.264 and H.265 over RTSP")
        if config.options.transport == "udp":
            raise NvDecError("UDP loses packets, and NVDEC would pass broken frames as whole ones")
        self._open, self._codec, self._max_pixels = open_video, stream.name, config.max_pixels
        self._announced = stream.extradata or b""  # some cameras send parameters only in the SDP
        self._decoder: VideoDecoder | None = None
        self._parameters = PARAMETERS[self._codec].findall(self._announced)
        self._expected: np.ndarray | None = None  # the planes of the next frame to come out
        self._silent_packets = 0
        self._arrivals: dict[int, float] = {}  # of the packets in the decoder, by their times
        self._latest_arrival = 0.0
        self._pixel_aspect = 1.0

    def decode(self, packet: av.Packet, arrived: float) -> list[Frame]:
        """The frames that are now due."""
        data = bytes(packet)
        parameters = PARAMETERS[self._codec].findall(data)
        if self._decoder is None or (parameters and parameters != self._parameters):
            self.close()
            data, self._parameters = self._announced + data, parameters or self._parameters
            self._decoder = self._start(data)
        milliseconds = round(1000 * (packet.pts or 0) * (packet.time_base or 0)) % CLOCK_WRAP
        self._arrivals[milliseconds] = arrived
        if len(self._arrivals) > PATIENCE:  # the oldest will give no frame
            del self._arrivals[next(iter(self._arrivals))]
        decoded = self._decoder.decode(data, milliseconds)
        self._check(decoded)
        return [self._frame(picture, time, arrived) for picture, time in decoded]

    def _check(self, decoded: list[tuple[GpuFrame, int]]) -> None:
        self._silent_packets = 0 if decoded else self._silent_packets + 1
        if self._silent_packets > PATIENCE:
            raise NvDecError(f"NVDEC has given no frame for {PATIENCE} packets")
        if decoded and self._expected is not None:
            # Both codecs define their decoding to the bit.
            if not np.array_equal(decoded[0][0].download(), self._expected):
                raise NvDecError("NVDEC gives other pixels than the CPU's decoder")
            self._expected = None

    def _frame(self, picture: GpuFrame, milliseconds: int, now: float) -> Frame:
        """Its time in the decoder counts as delay. B-frames must not turn the clock back."""
        self._latest_arrival = max(self._latest_arrival, self._arrivals.pop(milliseconds, now))
        return Frame(lambda: picture, self._latest_arrival, milliseconds / 1000, self._pixel_aspect)

    def _start(self, keyframe: bytes) -> VideoDecoder:
        guide = av.CodecContext.create(self._codec, "r")
        assert isinstance(guide, av.VideoCodecContext)
        guide.thread_count = 1
        try:
            frames = [
                frame
                for packet in (av.Packet(keyframe), None)
                for frame in decode_within(self._max_pixels, ITS_PICTURE, guide, packet)
            ]
        except av.FFmpegError:
            frames = []
        if not frames or frames[0].is_corrupt:
            raise NvDecError("its keyframe is no whole picture")
        format = format_of(frames[0])
        if format.orientation != 1:
            raise NvDecError("it asks to be turned or mirrored")
        self._pixel_aspect = float(pixel_aspect(guide.sample_aspect_ratio))
        self._expected = planes_of(frames[0])
        return self._open(self._codec, format, guide.has_b_frames)

    def close(self) -> None:
        decoder, self._decoder = self._decoder, None
        if decoder:
            decoder.close()
