"""One connection to a camera. Its thread only receives, so nothing piles up in the socket."""

import errno
import threading
import time
from collections.abc import Callable

import av
from av.container import InputContainer

from ..containers import open_container
from ..tls import untrusted
from .backlog import Backlog
from .config import CameraConfig

SILENT_SECONDS = 10  # for a camera to answer, and then to send each frame
SILENT = f"the camera has sent no video for {SILENT_SECONDS} s"
ENDED = "the camera has closed the connection"
TLS_SETTING = "the camera's tls_verify, or --camera-tls-verify,"
LOGIN = (
    "the camera refuses the user or the password. In a password, write % as %25, @ as %40, "
    "# as %23, / as %2F and ? as %3F"
)


class Connection:
    def __init__(self, config: CameraConfig, backlog: Backlog, on_news: Callable[[], None]) -> None:
        """Returns at once. `on_news` is called after each packet, and at the end."""
        self.decoder: av.VideoCodecContext | None = None  # set before the first packet
        self._config, self._backlog, self._on_news = config, backlog, on_news
        self._failure: str | None = None
        self._heard = time.monotonic()
        self._closed = False
        threading.Thread(target=self._run, name=f"receive-{config.name}", daemon=True).start()

    @property
    def failure(self) -> str | None:
        """Why no more packets will come, in words that are free of the address."""
        # FFmpeg's own time limit does not fire while a frozen camera still sends RTCP reports.
        is_silent = time.monotonic() - self._heard > SILENT_SECONDS
        return self._failure or (SILENT if is_silent else None)

    def close(self) -> None:
        """Does not wait. The thread hangs up as soon as FFmpeg returns to it."""
        self._closed = True

    def _run(self) -> None:
        try:
            with (
                self._config.trust.ffmpeg_options(self._config.address) as tls_options,
                _open(self._config, tls_options) as container,
            ):
                self._failure = self._receive(container)
        except av.FFmpegError as error:
            self._failure = _certificate_fault(error, self._config) or _cause(error, self._config)
        except OSError as error:
            self._failure = f"cannot write the trusted certificates for FFmpeg: {error.strerror}"
        self._on_news()

    def _receive(self, container: InputContainer) -> str:
        """Returns why it has ended."""
        video = container.streams.best("video")
        if not isinstance(video, av.VideoStream) or video.codec_context is None:
            return "the camera sends no video that FFmpeg can decode"
        self.decoder = video.codec_context
        try:
            for packet in container.demux(video):
                if self._closed or not packet.size:
                    break
                self._heard = time.monotonic()
                self._backlog.put(_copy(packet) if self._config.is_device else packet, self._heard)
                self._on_news()
        except av.FFmpegError as error:  # its traceback would keep a packet past the closing
            if error.errno != errno.EIO:
                return _cause(error, self._config)
        return ENDED


def _open(config: CameraConfig, tls_options: dict[str, str]) -> InputContainer:
    options = tls_options | {
        "timeout": str(SILENT_SECONDS * 10**6),
        # Left alone, FFmpeg studies a stream for 5 s before it gives its first packet.
        "analyzeduration": "500000",
        "fpsprobesize": "0",
        "threads": "1",
    }
    if config.address.startswith("rtsp"):
        options |= {"rtsp_transport": config.options.transport, "allowed_media_types": "video"}
    elif config.address.startswith("http"):
        # No playlists, which would name further addresses. And no proxy, which would see the login.
        options |= {"format_whitelist": "mpjpeg,mjpeg,jpeg_pipe", "http_proxy": ""}
    return open_container(
        config.address,
        options,
        config.max_pixels,
        format="v4l2" if config.is_device else None,
        # PyAV's limit on reading takes the interpreter's lock for each read of the socket, which
        # is about a thousand times a second for a 1080p camera.
        timeout=(SILENT_SECONDS, None),
    )


def _copy(packet: av.Packet) -> av.Packet:
    """A device's packet is the driver's own buffer, which is gone once the device is closed."""
    copy = av.Packet(packet.size)
    copy.update(bytes(packet))
    copy.is_keyframe, copy.pts, copy.time_base = packet.is_keyframe, packet.pts, packet.time_base
    return copy


def _certificate_fault(error: av.FFmpegError, config: CameraConfig) -> str | None:
    fault = error.errno == errno.EIO and config.trust.fault_at(config.address)
    return untrusted(fault, TLS_SETTING) if fault else None


def _cause(error: av.FFmpegError, config: CameraConfig) -> str:
    """Never the error's own text, which ends with the address."""
    if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
        return LOGIN
    if isinstance(error, av.error.HTTPNotFoundError):
        return "the camera has no stream at that path (404)"
    if isinstance(error, av.error.ExitError | TimeoutError):
        return SILENT
    if isinstance(error, av.error.EOFError):
        return ENDED
    if config.is_device:
        return f"cannot read {config.address}: {error.strerror}"
    if isinstance(error, av.error.InvalidDataError) or error.errno == errno.EINVAL:
        return f"the address gives no {'MJPEG' if config.address.startswith('http') else 'RTSP'}"
    if error.errno == errno.EIO:  # which is all that FFmpeg says of a name that is not found
        return (
            "the camera's host is not found, has hung up without sending video, or redirects to "
            "one whose certificate is not trusted by tls_verify"
        )
    if error.errno == errno.EPROTONOSUPPORT:
        return f"the camera does not offer the transport {config.options.transport}"
    return f"cannot reach the camera: {error.strerror}"
