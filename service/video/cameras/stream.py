"""A live source's frames. All that knows how they are received and decoded lies behind `Stream`."""

import time
from collections.abc import Callable
from typing import Self

import av

from ...pipeline.gpu.frame import FrameFormat, VideoDecoder
from ...pipeline.gpu.nvdec import NvDecError
from ...pipeline.intake import SMALL
from ...pipeline.pipeline import Pipeline
from .. import mjpeg
from ..gaps import Gaps
from ..limits import decode_within
from ..network import Remote
from ..pictures import PictureMaker
from ..reader import Video
from ..sources import open_webcam
from .backlog import Backlog
from .config import CameraConfig
from .connection import Connection
from .frame import ITS_PICTURE, Frame
from .hardware import HardwareDecoder

LARGE_PICTURE_THREADS = 4  # each thread past the first holds a frame back
NO_PICTURE_SECONDS = 60  # some cameras send a keyframe only this often while nothing moves
POLL_FPS = 5  # of a camera that gives one picture for each request, and has no `fps`
HARDWARE_TRIES, RETRY_SECONDS = 3, 60  # for each connection: a bad keyframe or a full GPU may pass


class Stream:
    """Lasts for one connection. Read it from one thread, which does the decoding."""

    def __init__(
        self,
        connect: Callable[[], Video],
        on_news: Callable[[], None],
        poll_seconds: float | None = None,
    ) -> None:
        self._backlog = Backlog()
        self._connection = Connection(connect, self._backlog, on_news, poll_seconds)
        self._make_picture = PictureMaker()
        self._decoded = time.monotonic()
        self._broken = 0
        self._gaps: Gaps | None = None

    def start(self) -> Self:
        self._connection.start()
        return self

    def poll_every(self, seconds: float) -> None:
        self._connection.poll_seconds = seconds

    @property
    def is_behind(self) -> bool:
        """Whether `read` has more to do at once."""
        return bool(self._backlog)

    @property
    def failure(self) -> Exception | None:
        failure = self._connection.failure
        patience = NO_PICTURE_SECONDS + int(self._connection.poll_seconds or 0)
        if not failure and time.monotonic() - self._decoded > patience:
            return TimeoutError(f"it has sent no whole picture for {patience} s")
        return failure

    def read(self) -> list[Frame]:
        """Decode the next packet, if one is waiting. Raises TooLarge for a frame over the limit."""
        if (waiting := self._backlog.take()) is None:
            return []
        packet, arrived = waiting
        decoder = self._connection.decoder
        self._gaps = self._gaps or Gaps(decoder.name, decoder.extradata or b"")
        if not self._gaps.is_whole(packet):
            self._broken += 1
            return []
        if frames := self._decode(packet, arrived):
            self._decoded = time.monotonic()
        return frames

    def drain(self) -> list[Frame]:
        """After the end, the frames that the decoder has held back."""
        last = av.Packet()
        last.time_base = self._connection.video.time_base
        return self._decode(last, self._decoded)

    def _decode(self, packet: av.Packet, arrived: float) -> list[Frame]:
        video, decoder = self._connection.video, self._connection.decoder
        if not decoder.is_open:
            is_large = decoder.width * decoder.height > SMALL
            decoder.thread_count = LARGE_PICTURE_THREADS if is_large else 1
        try:
            decoded = decode_within(video.max_pixels, ITS_PICTURE, decoder, packet)
        except av.FFmpegError:
            self._broken += 1
            return []
        # A frame whose reference is missing comes out grey, and would pass for an empty scene.
        whole = [frame for frame in decoded if not frame.is_corrupt]
        self._broken += len(decoded) - len(whole)
        return [self._frame(frame, arrived) for frame in whole]

    def _frame(self, frame: av.VideoFrame, arrived: float) -> Frame:
        video = self._connection.video
        video.note_shape(frame)
        stamp = None if video.format in mjpeg.UNTIMED else frame.time
        return Frame(lambda: self._make_picture(frame), arrived, stamp, float(video.pixel_aspect))

    def take_dropped(self) -> int:
        """How many frames came too late or broken since the last call."""
        broken, self._broken = self._broken, 0
        return broken + self._backlog.take_dropped()

    def close(self) -> None:
        self._connection.close()


class GpuStream(Stream):
    """It decodes on the pipeline's GPU where it can, and otherwise on the CPU."""

    def __init__(
        self,
        config: CameraConfig,
        find_pipeline: Callable[[], Pipeline],
        on_news: Callable[[], None],
    ) -> None:
        super().__init__(lambda: open_camera(config), on_news, poll_seconds(config))
        self._config, self._find_pipeline = config, find_pipeline
        self._hardware: HardwareDecoder | None = None
        self._tries_left, self._next_try = HARDWARE_TRIES, 0.0
        self._cpu_has_missed_packets = False

    def _decode(self, packet: av.Packet, arrived: float) -> list[Frame]:
        decoder = self._connection.decoder
        try:
            if self._hardware is None and packet.is_keyframe:
                self._try_hardware(decoder)
            if self._hardware:
                frames = self._hardware.decode(packet, arrived)
                self._cpu_has_missed_packets = True
                return frames
        except NvDecError as error:
            self._close_hardware()
            self._next_try = time.monotonic() + RETRY_SECONDS
            self._find_pipeline().fallbacks.report(
                "video_on_cpu",
                f"the CPU decodes the video of camera {self._config.name}, as {error}; /metrics "
                "counts further cases",
            )
        if self._cpu_has_missed_packets:
            if not packet.is_keyframe:
                self._broken += 1
                return []
            self._cpu_has_missed_packets = False
            decoder.flush_buffers()
        return super()._decode(packet, arrived)

    def _try_hardware(self, decoder: av.VideoCodecContext) -> None:
        if self._tries_left and time.monotonic() >= self._next_try:
            self._tries_left -= 1
            if resizes_on_gpu(self._find_pipeline()):
                self._hardware = HardwareDecoder(self._open_video, self._config, decoder)

    def _open_video(self, codec: str, format: FrameFormat, reorders: bool) -> VideoDecoder:
        return self._find_pipeline().open_video(codec, format, reorders)

    def close(self) -> None:
        super().close()
        self._close_hardware()

    def _close_hardware(self) -> None:
        hardware, self._hardware = self._hardware, None
        if hardware:
            hardware.close()


def poll_seconds(config: CameraConfig) -> float:
    return 1 / (config.options.fps or POLL_FPS)


def resizes_on_gpu(pipeline: Pipeline) -> bool:
    return pipeline.device.preprocess == "gpu"


def open_camera(config: CameraConfig) -> Video:
    if config.is_device:
        return open_webcam(config.address, config.max_pixels)
    settings = config.max_pixels, config.trust, True, config.options.transport
    video = Remote(config.address, "the camera", *settings).open()
    if video.container.size and video.container.duration and video.format not in mjpeg.UNTIMED:
        video.close()  # it would be counted again and again
        raise ConnectionError("its address gives a recording; use `yoloserve track` for that")
    return video
