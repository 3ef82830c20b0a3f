"""Tells whether NVDEC may decode a stretch, and which frames it must then give.

NVDEC patches damage up, and PyNvVideoCodec passes on neither that nor a change of size or colours.
Damage inside a frame shows only to a decoder that reads all its bits. So FFmpeg does that first,
without the deblocking filter, and its pixels are thrown away.
"""

from dataclasses import dataclass
from fractions import Fraction
from threading import Event
from typing import NamedTuple

import av
import numpy as np

from ..errors import TooLarge
from ..pipeline.gpu.frame import FrameFormat, VideoFormat
from ..pipeline.gpu.nvdec import NvDecError
from .gaps import Gaps
from .limits import decode_within
from .planes import format_of, planes_of
from .reader import Video
from .stretches import Bitstream, Stretch

THREADS = 2  # for each stretch
# What a container may tell a decoder beyond the bitstream.
HANDED_ON = (
    "extradata",
    "reorder_depth",
    "colorspace",
    "color_range",
    "color_trc",
    "color_primaries",
)


class Stamps(NamedTuple):
    pts: int | None
    dts: int | None


@dataclass(slots=True)
class Inspected:
    video: VideoFormat  # not yet turned upright
    aspect: Fraction | None  # of a pixel, as the codec states it
    frames: list[Stamps]  # in the order in which they are shown
    packets: list[bytes]  # with start codes


class Inspector:
    """Make it before the video's own decoder has run. Any thread may then call it."""

    def __init__(self, video: Video, bitstream: Bitstream) -> None:
        stream = video.stream.codec_context
        self._codec, self._max_pixels, self._bitstream = stream.name, video.max_pixels, bitstream
        self._settings = {name: getattr(stream, name) for name in HANDED_ON}

    def inspect(self, stretch: Stretch, stopped: Event) -> Inspected | None:
        """None unless each packet gives one sound frame, and all have one format.

        Raises NvDecError if that is a format which NVDEC is not used for.
        """
        packets = stretch.alone
        if any(packet.is_corrupt or packet.is_discard for packet in packets):
            return None
        decoder, frames = self._decoder(THREADS), []
        formats: set[FrameFormat] = set()
        decoder.options = {"skip_loop_filter": "all", "err_detect": "bitstream+buffer+explode"}
        try:
            for packet in [*packets, None]:
                for frame in decode_within(self._max_pixels, "", decoder, packet):
                    if frame.is_corrupt or stopped.is_set():
                        return None
                    formats.add(format_of(frame))
                    frames.append(Stamps(frame.pts, frame.dts))
        except (av.FFmpegError, TooLarge):
            return None
        if len(frames) != len(packets) or len(formats) != 1:
            return None
        format, data = formats.pop(), self._bitstream.with_start_codes(packets)
        # Each decoder makes up for missing frames in its own way.
        if format.orientation != 1 or not all(map(Gaps(self._codec).follows, data)):
            return None
        # NVDEC is quicker if it may hold frames back, so it is always told to expect B-frames.
        video = VideoFormat(self._codec, format, reorders=True)
        return Inspected(video, decoder.sample_aspect_ratio, frames, data)

    def keyframe_of(self, stretch: Stretch) -> tuple[int, np.ndarray]:
        """Where among a sound stretch's frames its first packet's is, and its true planes."""
        decoder, packet = self._decoder(threads=1), stretch.packets[0]
        frames = decoder.decode(packet) + decoder.decode(None)
        if len(frames) != 1:
            raise NvDecError("its keyframe is no whole picture")
        return stretch.leading, planes_of(frames[0])

    def _decoder(self, threads: int) -> av.VideoCodecContext:
        decoder = av.CodecContext.create(self._codec, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        for name, value in self._settings.items():
            setattr(decoder, name, value)
        decoder.thread_type, decoder.thread_count = "FRAME", threads
        return decoder
