"""One connection to a live source. Its thread only receives, so nothing piles up in the socket."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import av

from ..network import SILENT, WAIT_SECONDS
from ..reader import Video
from .backlog import Backlog


class Connection(threading.Thread):
    def __init__(
        self, connect: Callable[[], Video], backlog: Backlog, on_news: Callable[[], None]
    ) -> None:
        """Once it is started, `on_news` is called after each packet, and at the end."""
        super().__init__(name="receive", daemon=True)
        self.video: Video  # these two are set before the first packet
        self.decoder: av.VideoCodecContext
        self._connect, self._backlog, self._on_news = connect, backlog, on_news
        self._failure: Exception | None = None
        self._heard = time.monotonic()
        self._closed = False

    @property
    def failure(self) -> Exception | None:
        """Why no more packets will come. EOFError if the source has ended in good order."""
        # FFmpeg's own time limit does not fire while a frozen camera still sends RTCP reports.
        return self._failure or self._silence()

    def close(self) -> None:
        """Does not wait. The thread hangs up as soon as FFmpeg returns to it."""
        self._closed = True

    def run(self) -> None:
        try:
            with closing(self._connect()) as self.video:
                self.decoder = self.video.stream.codec_context
                ending = self._receive(self.video)
            self._failure = self._silence() or ending  # RTSP passes a silence off as its end
        except Exception as error:
            self._failure = error
        self._on_news()

    def _silence(self) -> Exception | None:
        return TimeoutError(SILENT) if time.monotonic() - self._heard > WAIT_SECONDS else None

    def _receive(self, video: Video) -> Exception:
        packets = _packets(video)
        try:
            for packet in _in_real_time(packets) if video.format == "hls" else packets:
                if self._closed or not packet.size:
                    break
                self._heard = time.monotonic()
                self._backlog.put(_copy(packet) if "v4l2" in video.format else packet, self._heard)
                self._on_news()
        except av.FFmpegError as error:  # its traceback would keep a packet past the closing
            return ConnectionError(f"the connection has broken off ({error.strerror})")
        return EOFError("it has closed the connection")


def _packets(video: Video) -> Iterator[av.Packet]:
    while True:
        try:
            return (yield from video.container.demux(video.stream))
        except av.error.InvalidDataError:  # as for MJPEG's closing boundary, after which it ends
            if video.format != "mpjpeg":
                raise


def _in_real_time(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """For HLS, which comes seconds at a time. A leap of its clock costs a second at most."""
    due, last = time.monotonic(), None
    for packet in packets:
        stamp = float((packet.dts or 0) * (packet.time_base or 0))
        step, last = 0 if last is None else min(max(stamp - last, 0), 1), stamp
        due = max(due + step, time.monotonic() - 1)
        time.sleep(max(0, due - time.monotonic()))
        yield packet


def _copy(packet: av.Packet) -> av.Packet:
    """A device's packet is the driver's own buffer, which is gone once the device is closed."""
    copy = av.Packet(packet.size)
    copy.update(bytes(packet))
    copy.is_keyframe, copy.pts, copy.time_base = packet.is_keyframe, packet.pts, packet.time_base
    return copy
