"""A camera's frames. All that knows how they are received and decoded lies behind `Stream`."""

import time
from collections.abc import Callable

import av

from ...pipeline.gpu.frame import FrameFormat, VideoDecoder
from ...pipeline.gpu.nvdec import NvDecError
from ...pipeline.intake import SMALL
from ...pipeline.pipeline import Pipeline
from ..gaps import Gaps
from ..limits import decode_within
from ..pictures import PictureMaker
from .backlog import Backlog
from .config import CameraConfig
from .connection import Connection
from .frame import ITS_PICTURE, Frame
from .hardware import HardwareDecoder

LARGE_PICTURE_THREADS = 4  # each thread past the first holds a frame back
NO_PICTURE_SECONDS = 60  # some cameras send a keyframe only this often while nothing moves
HARDWARE_TRIES, RETRY_SECONDS = 3, 60  # for each connection: a bad keyframe or a full GPU may pass


class Stream:
    """Lasts for one connection. Use it from one thread, which does the decoding."""

    def __init__(
        self,
        config: CameraConfig,
        find_pipeline: Callable[[], Pipeline],
        on_news: Callable[[], None],
    ) -> None:
        self._config, self._find_pipeline = config, find_pipeline
        self._backlog = Backlog()
        self._connection = Connection(config, self._backlog, on_news)
        self._make_picture = PictureMaker()
        self._has_stamps = not config.address.startswith("http")  # FFmpeg makes MJPEG's up
        self._decoded = time.monotonic()
        self._broken = 0
        self._gaps: Gaps | None = None
        self._hardware: HardwareDecoder | None = None
        self._tries_left, self._next_try = HARDWARE_TRIES, 0.0
        self._cpu_has_missed_packets = False

    @property
    def is_behind(self) -> bool:
        """Whether `read` has more to do at once."""
        return bool(self._backlog)

    @property
    def failure(self) -> str | None:
        if time.monotonic() - self._decoded > NO_PICTURE_SECONDS:
            return f"the camera has sent no whole picture for {NO_PICTURE_SECONDS} s"
        return self._connection.failure

    def read(self) -> list[Frame]:
        """Decode the next packet, if one is waiting. Raises TooLarge for a frame over the limit."""
        waiting, decoder = self._backlog.take(), self._connection.decoder
        if waiting is None or decoder is None:
            return []
        packet, arrived = waiting
        self._gaps = self._gaps or Gaps(decoder)
        if not self._gaps.is_whole(packet):
            self._broken += 1
            return []
        frames = self._decode_on_gpu(decoder, packet, arrived)
        if frames is None:
            frames = self._decode_on_cpu(decoder, packet, arrived)
        if frames:
            self._decoded = time.monotonic()
        return frames

    def _decode_on_gpu(
        self, decoder: av.VideoCodecContext, packet: av.Packet, arrived: float
    ) -> list[Frame] | None:
        """None if that is left to the CPU."""
        try:
            if self._hardware is None and packet.is_keyframe:
                self._try_hardware(decoder)
            if self._hardware is None:
                return None
            frames = self._hardware.decode(packet, arrived)
        except NvDecError as error:
            self._close_hardware()
            self._next_try = time.monotonic() + RETRY_SECONDS
            self._find_pipeline().fallbacks.report(
                "video_on_cpu",
                f"the CPU decodes the video of camera {self._config.name}, as {error}; /metrics "
                "counts further cases",
            )
            return None
        self._cpu_has_missed_packets = True
        return frames

    def _try_hardware(self, decoder: av.VideoCodecContext) -> None:
        if self._tries_left and time.monotonic() >= self._next_try:
            self._tries_left -= 1
            if resizes_on_gpu(self._find_pipeline()):
                self._hardware = HardwareDecoder(self._open_video, self._config, decoder)

    def _open_video(self, codec: str, format: FrameFormat, reorders: bool) -> VideoDecoder:
        return self._find_pipeline().open_video(codec, format, reorders)

    def _decode_on_cpu(
        self, decoder: av.VideoCodecContext, packet: av.Packet, arrived: float
    ) -> list[Frame]:
        if self._cpu_has_missed_packets:
            if not packet.is_keyframe:
                self._broken += 1
                return []
            self._cpu_has_missed_packets = False
            decoder.flush_buffers()
        if not decoder.is_open:
            is_large = decoder.width * decoder.height > SMALL
            decoder.thread_type = "AUTO"
            decoder.thread_count = LARGE_PICTURE_THREADS if is_large else 1
        try:
            decoded = decode_within(self._config.max_pixels, ITS_PICTURE, decoder, packet)
        except av.FFmpegError:
            self._broken += 1
            return []
        # A frame whose reference is missing comes out grey, and would pass for an empty scene.
        whole = [frame for frame in decoded if not frame.is_corrupt]
        self._broken += len(decoded) - len(whole)
        return [self._frame(frame, arrived) for frame in whole]

    def _frame(self, frame: av.VideoFrame, arrived: float) -> Frame:
        stamp = frame.time if self._has_stamps else None
        return Frame(lambda: self._make_picture(frame), arrived, stamp)

    def take_dropped(self) -> int:
        """How many frames came too late or broken since the last call."""
        broken, self._broken = self._broken, 0
        return broken + self._backlog.take_dropped()

    def close(self) -> None:
        self._connection.close()
        self._close_hardware()

    def _close_hardware(self) -> None:
        hardware, self._hardware = self._hardware, None
        if hardware:
            hardware.close()


def resizes_on_gpu(pipeline: Pipeline) -> bool:
    return pipeline.device.preprocess == "gpu"
