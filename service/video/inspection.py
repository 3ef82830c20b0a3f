"""What the CPU finds out about a stretch that NVDEC is to decode.

NVDEC passes over some damage inside a frame, and PyNvVideoCodec tells neither a stream's colours
nor that its size has changed. So FFmpeg *inspects* each stretch first, which reads all its bits.
"""

from dataclasses import dataclass
from fractions import Fraction
from threading import Event
from typing import NamedTuple

import av
import numpy as np

from ..errors import TooLarge
from ..pipeline.gpu.frame import VideoFormat
from .bitstream import Bitstream
from .gaps import Gaps
from .limits import decode_within
from .planes import format_of, planes_of
from .reader import Video
from .stretches import Stretch

# What a container may tell a decoder beyond the bitstream.
HANDED_ON = (
    "extradata",
    "reorder_depth",
    "colorspace",
    "color_range",
    "color_trc",
    "color_primaries",
)
# Deblocking reads no bits, so it finds no damage. Only the keyframe needs it, for its true pixels.
# FFmpeg can skip nothing else: these decoders ignore `skip_idct`, and PyAV's build ignores `gray`.
OPTIONS = {"skip_loop_filter": "nointra", "err_detect": "bitstream+buffer+explode"}


class Stamps(NamedTuple):
    pts: int | None
    dts: int | None


@dataclass(slots=True)
class SoundStretch:
    video: VideoFormat  # not yet turned upright
    aspect: Fraction | None  # of a pixel, as the codec states it
    packets: list[bytes]  # with start codes
    frames: list[Stamps]  # in the order of showing
    keyframe: np.ndarray  # its planes
    keyframe_place: int  # among the frames, of which some may be shown before it


class Inspector:
    """Make it before the video's own decoder has run. Any thread may then call it."""

    def __init__(self, video: Video, bitstream: Bitstream) -> None:
        stream = video.stream.codec_context
        self._codec, self._max_pixels, self._bitstream = stream.name, video.max_pixels, bitstream
        self._settings = {name: getattr(stream, name) for name in HANDED_ON}

    def inspect(self, stretch: Stretch, stopped: Event) -> SoundStretch | None:
        """None if it is for the CPU. Raises NvDecError for a format that NVDEC is not used for."""
        packets, bitstream = stretch.alone, self._bitstream
        if any(packet.is_corrupt or packet.is_discard for packet in packets):
            return None
        units = [list(bitstream.units(bytes(packet))) for packet in packets]
        data = bitstream.with_start_codes(units)
        # NVDEC would scale other sizes, and each decoder makes up for missing frames in its way.
        follows = zip(map(Gaps(self._codec).follows, data), packets, strict=True)
        has_gap = not all(is_next or packet.is_keyframe for is_next, packet in follows)
        if has_gap or not bitstream.has_one_sequence(units):
            return None
        decoder, frames, keyframe, place = self._decoder(), list[Stamps](), None, 0
        try:
            for packet in [*packets, None]:
                for frame in decode_within(self._max_pixels, "", decoder, packet):
                    if frame.is_corrupt or stopped.is_set():
                        return None
                    if keyframe is None and frame.key_frame:
                        keyframe, place = frame, len(frames)
                    frames.append(Stamps(frame.pts, frame.dts))
        except (av.FFmpegError, TooLarge):
            return None
        if keyframe is None or len(frames) != len(packets):
            return None
        if (format := format_of(keyframe)).orientation != 1:
            return None
        return SoundStretch(
            # NVDEC is quicker if it may hold frames back, so it is always told to expect B-frames.
            VideoFormat(self._codec, format, reorders=True, is_file=True),
            decoder.sample_aspect_ratio,
            data,
            frames,
            planes_of(keyframe),
            place,
        )

    def _decoder(self) -> av.VideoCodecContext:
        """With one thread: of several, one may give out a frame before another marks it corrupt."""
        decoder = av.CodecContext.create(self._codec, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        for name, value in self._settings.items():
            setattr(decoder, name, value)
        decoder.thread_count, decoder.options = 1, dict(OPTIONS)
        return decoder
