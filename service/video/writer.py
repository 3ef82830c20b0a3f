"""Saves pictures as a video that browsers play, with the times that they came with."""

import threading
from collections import deque
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ..errors import BadOption
from ..imaging.drawing import CREATOR

TICK = Fraction(1, 90_000)
BT709 = 1  # FFmpeg's number for its matrix, its primaries and its transfer curve alike

# This search takes 35% less time than the preset's, for the same quality in a file 5% larger.
QUICK_SEARCH = "me=dia:subme=1:partitions=none:weightp=0"
# With no B-frames, packets come in the order of their frames, and can be given their durations.
H264 = "libx264", {"preset": "veryfast", "crf": "21", "bf": "0", "x264-params": QUICK_SEARCH}
VP9 = "libvpx-vp9", {"deadline": "realtime", "cpu-used": "7", "crf": "30", "b": "0"}
ENCODERS = {".mp4": H264, ".mov": H264, ".mkv": H264, ".webm": VP9}


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in ENCODERS:
        raise BadOption(f"cannot save a video as {path}; end its name with {', '.join(ENCODERS)}")


class _ForEachThread(threading.local):
    def __init__(self) -> None:
        self.reformatter = VideoReformatter()


class VideoWriter:
    """The file is made at the first picture, and has that one's size throughout."""

    def __init__(
        self, path: Path, rate: Fraction, pixel_aspect: Fraction | None = None, cores: int = 1
    ) -> None:
        """`rate` is the usual frames a second. `pixel_aspect` is for pixels that are not square."""
        check_suffix(path)
        self._path, self._rate, self._pixel_aspect = path, rate, pixel_aspect
        self._cores = cores
        self._stream: av.VideoStream | None = None
        self._threads = _ForEachThread()
        self._last_pts, self._duration = -1, round(1 / rate / TICK)
        self._packets: deque[av.Packet] = deque()

    def convert(self, picture: np.ndarray, size: tuple[int, int]) -> av.VideoFrame:
        """A BGR picture as a frame of the first one's `size`. Any thread may call it."""
        width, height = size
        if picture.shape[:2] != (height, width):
            picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
        if width % 2 or height % 2:  # colour is stored for squares of four pixels
            picture = cv2.copyMakeBorder(picture, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        return self._threads.reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(picture, format="bgr24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )

    def add(self, frame: av.VideoFrame, time: float) -> None:
        """One that `convert` has made, to be shown from `time` seconds on."""
        self._stream = self._stream or self._open(frame.width, frame.height)
        self._last_pts = max(self._last_pts + 1, round(time / TICK))
        frame.pts, frame.time_base = self._last_pts, TICK
        self._packets += self._stream.encode(frame)
        self._mux(keep=1)

    def _open(self, width: int, height: int) -> av.VideoStream:
        codec, options = ENCODERS[self._path.suffix.lower()]
        # With the index at the front, a browser plays the file before all of it has come.
        is_mp4 = self._path.suffix.lower() in (".mp4", ".mov")
        self._container = av.open(
            f"file:{self._path}",
            "w",
            container_options={"movflags": "+faststart"} if is_mp4 else {},
        )
        self._container.metadata["comment"] = CREATOR
        stream = self._container.add_stream(codec, self._rate, dict(options), time_base=TICK)
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.width, encoder.height = width, height
        encoder.pix_fmt, encoder.thread_type = "yuv420p", "AUTO"
        encoder.thread_count = self._cores
        encoder.colorspace = encoder.color_primaries = encoder.color_trc = BT709
        encoder.color_range = ColorRange.MPEG
        if self._pixel_aspect and self._pixel_aspect != 1:
            encoder.sample_aspect_ratio = self._pixel_aspect
        self._container.start_encoding()
        return stream

    def _mux(self, keep: int) -> None:
        """A frame lasts until the next, and the last one as long as the one before it."""
        while len(self._packets) > keep:
            packet = self._packets.popleft()
            if self._packets:
                self._duration = (self._packets[0].pts or 0) - (packet.pts or 0)
            packet.duration = self._duration
            self._container.mux(packet)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """The file is finished after an error or Ctrl-C too, so that what it has can be played."""
        if self._stream is not None:
            with self._container:
                self._packets += self._stream.encode()
                self._mux(keep=0)
