"""One connection to a live source. Its thread only receives, so nothing piles up in the socket."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import av

from ..network import SILENT, WAIT_SECONDS
from ..reader import Video
from .backlog import Backlog

STILL_CODECS = ("mjpeg", "png", "webp", "bmp")


class Connection(threading.Thread):
    def __init__(
        self,
        connect: Callable[[], Video],
        backlog: Backlog,
        on_news: Callable[[], None],
        poll_seconds: float | None = None,
    ) -> None:
        """Once it is started, `on_news` is called after each packet, and at the end.

        A source that gives one picture and ends is asked again every `poll_seconds`.
        """
        super().__init__(name="receive", daemon=True)
        self.video: Video  # these two are set before the first packet
        self.decoder: av.VideoCodecContext
        self._connect, self._backlog, self._on_news = connect, backlog, on_news
        self._failure: Exception | None = None
        self._heard = time.monotonic()
        self.poll_seconds, self._received = poll_seconds, 0
        self._closed = threading.Event()

    @property
    def failure(self) -> Exception | None:
        """Why no more packets will come. EOFError if the source has ended in good order."""
        # FFmpeg's own time limit does not fire while a frozen camera still sends RTCP reports.
        return self._failure or self._silence()

    def close(self) -> None:
        """Does not wait. The thread hangs up as soon as FFmpeg returns to it."""
        self._closed.set()

    def run(self) -> None:
        try:
            asked = time.monotonic()
            with closing(self._connect()) as self.video:
                self.decoder = self.video.stream.codec_context
                ending = self._receive(self.video)
            while self._waits_to_poll(asked):
                asked = self._heard = time.monotonic()
                with closing(self._connect()) as snapshot:
                    if snapshot.stream.codec_context.name != self.decoder.name:
                        raise ConnectionError("its pictures have changed their format")
                    ending = self._receive(snapshot)
            self._failure = self._silence() or ending  # RTSP passes a silence off as its end
        except Exception as error:
            self._failure = error
        self._on_news()

    def _waits_to_poll(self, asked: float) -> bool:
        """Whether the last answer was a snapshot. If so, it returns when the next is due."""
        if not (self.poll_seconds and self._received == 1 and self.decoder.name in STILL_CODECS):
            return False
        while (left := asked + self.poll_seconds - time.monotonic()) > 0:  # which may be changed
            self._heard = time.monotonic()
            if self._closed.wait(min(left, 1)):
                break
        return not self._closed.is_set()

    def _silence(self) -> Exception | None:
        return TimeoutError(SILENT) if time.monotonic() - self._heard > WAIT_SECONDS else None

    def _receive(self, video: Video) -> Exception:
        packets, self._received = _packets(video), 0
        try:
            for packet in _in_real_time(packets) if video.format == "hls" else packets:
                if self._closed.is_set() or not packet.size:
                    break
                self._heard, self._received = time.monotonic(), self._received + 1
                is_lent = "v4l2" in video.format or video is not self.video
                self._backlog.put(_copy(packet) if is_lent else packet, self._heard)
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
    """A device's packet is the driver's own buffer, and a later snapshot's is another stream's."""
    copy = av.Packet(packet.size)
    copy.update(bytes(packet))
    copy.is_keyframe, copy.pts, copy.time_base = packet.is_keyframe, packet.pts, packet.time_base
    return copy
