"""Opens a video at an address, for `track` and for cameras. No login goes to a stranger."""

import errno
import re
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from time import monotonic
from urllib.parse import urlsplit
from urllib.request import getproxies

import av
from av.container import InputContainer

from ..errors import BadOption
from . import addresses, refusals, relay
from .containers import open_container
from .reader import Video
from .tls import Trust, untrusted

WAIT_SECONDS = 10  # for a connection, and then for each packet
SILENT = f"it has sent no video for {WAIT_SECONDS} s"
SETTING = "--tls-verify (in Python, tls_verify)"
CAMERA_SETTING = "the camera's tls_verify, or --camera-tls-verify,"
LIVE_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "udp", "tcp")
CAMERA_SCHEMES = (*LIVE_SCHEMES, "http", "https")
# For these schemes and formats FFmpeg makes further connections, and drops our TLS options.
UNCHECKED_SCHEMES = ("rtmpts", "gophers")
PLAYLISTS = {"hls", "dash", "imf", "concat", "image2", "vobsub", "mlv"}
CAMERA_OPTIONS = {
    # Left alone, FFmpeg studies a stream for 5 s before it gives its first packet.
    "analyzeduration": "500000",
    "fpsprobesize": "0",
    "threads": "1",
    "http_proxy": "",  # it would see the login
    "protocol_whitelist": ",".join([*CAMERA_SCHEMES, "tls"]),
}
CAUSES = {
    av.error.HTTPForbiddenError: "it forbids this user or this machine the stream (403)",
    av.error.HTTPNotFoundError: "it has no stream at that path (404)",
    av.error.ProtocolNotFoundError: "an address starts with rtsp://, http:// or the like",
}
UNCLEAR_CAUSES = {  # for which the server's own answer may give a better one
    av.error.InvalidDataError: "it gives no video. Of playlists, only HLS is read",
    av.error.EOFError: "it has closed the connection",
    av.error.HTTPOtherClientError: f"it refuses the stream (4xx), {refusals.TOO_MANY}",
    av.error.HTTPServerError: f"it reports a fault of its own (5xx), {refusals.TOO_MANY}",
}


@dataclass
class Remote:
    """`open` raises ConnectionError, in words that are free of the login and the path."""

    address: str = field(repr=False)  # as FFmpeg takes it
    name: str
    max_pixels: int
    trust: Trust
    is_camera: bool = False
    transport: str = "tcp"

    def __post_init__(self) -> None:
        self._scheme = addresses.scheme_of(self.address)
        self._setting = CAMERA_SETTING if self.is_camera else SETTING
        self._parts: relay.Relay | None = None

    def open(self) -> Video:
        # RTMP connects a second time to log in.
        logs_in = self._scheme == "rtmps" and urlsplit(self.address).username is not None
        if self.trust.checks and (logs_in or self._scheme in UNCHECKED_SCHEMES):
            raise BadOption(
                f"FFmpeg cannot check the certificate of {self.name}. Use rtsps://, https://, or "
                f"rtmps:// with no login; or set {self._setting} to false, and anyone in between "
                "can read the password"
            )
        with ExitStack() as held:
            options = held.enter_context(self.trust.ffmpeg_options(self.address))
            started = monotonic()
            try:
                container = self._open_any(options, held)
            except av.FFmpegError as error:
                cause = self._missing_part() or self._cause(error, monotonic() - started)
                raise ConnectionError(f"cannot open {self.name}: {cause}") from None
            # Not HLS: its frames come a part at a time, and all but the last would be dropped.
            has_no_end = not (container.duration or container.size or self._parts)
            is_live = self._scheme in LIVE_SCHEMES or has_no_end
            video = Video(container, self.name, self.max_pixels, is_live, None, self._missing_part)
            video.resources.push(held.pop_all())
            return video

    def _open_any(self, options: dict[str, str], held: ExitStack) -> InputContainer:
        """FFmpeg tells the format. Over HTTP, those that it gets wrong are asked for by name."""
        # By such a name, FFmpeg would take a snapshot for the first of a row of pictures.
        is_jpeg = re.match(r"https?://[^?#]*\.jpe?g([?#]|$)", self.address, re.IGNORECASE)
        if is_jpeg and (jpegs := self._open_jpegs(options)):
            return jpegs
        try:
            container = self._open(options)
        except av.FFmpegError as error:
            if not self._scheme.startswith("http"):
                raise
            if error.errno == errno.EINVAL:  # its format is not on the whitelist
                return self._open_playlist(held)
            if isinstance(error, av.error.InvalidDataError):  # as with no boundary at the start
                with suppress(av.FFmpegError):
                    if jpegs := self._open_jpegs(options):
                        return jpegs
            raise
        if container.format.name == "mpjpeg" and container.size and not self.is_camera:
            container.close()  # a saved stream: see mjpeg.py
            return self._open(options, "mjpeg")
        return container

    def _open_jpegs(self, options: dict[str, str]) -> InputContainer | None:
        container = self._open(options, "mjpeg")
        if container.streams.video[0].width:
            return container
        container.close()
        return None

    def _open(self, options: dict[str, str], format: str | None = None) -> InputContainer:
        options = options | (CAMERA_OPTIONS if self.is_camera else {})
        options["format_whitelist"] = ",".join(av.formats_available - PLAYLISTS)
        if self._scheme.startswith("rtsp"):
            options |= {"rtsp_transport": self.transport, "allowed_media_types": "video"}
        if not self._scheme.startswith(("rtsp", "http")):
            return open_container(self.address, options, self.max_pixels, format, WAIT_SECONDS)
        # These have a limit on reading of their own. PyAV's takes the interpreter's lock for each
        # read of the socket, which is about a thousand times a second for a 1080p camera.
        options["timeout"] = str(round(WAIT_SECONDS * 10**6))
        return open_container(self.address, options, self.max_pixels, format, (WAIT_SECONDS, None))

    def _open_playlist(self, held: ExitStack) -> InputContainer:
        context = self.trust.context(self.address)
        parts = relay.Relay(context, self._setting, WAIT_SECONDS, uses_proxy=not self.is_camera)
        self._parts = held.enter_context(closing(parts))
        address = parts.local(self.address)
        return open_container(address, relay.FFMPEG_OPTIONS, self.max_pixels, "hls", WAIT_SECONDS)

    def _missing_part(self) -> str | None:
        return self._parts.failure if self._parts else None

    def _cause(self, error: av.FFmpegError, waited: float) -> str:
        """Never the error's own text, which ends with the address."""
        if waited >= WAIT_SECONDS:  # FFmpeg then gives one of several errors
            return SILENT
        if error.errno == errno.EPROTONOSUPPORT:
            return f"it does not offer the transport {self.transport}"
        if type(error) in CAUSES or isinstance(error, ConnectionRefusedError):
            return CAUSES.get(type(error), str(error.strerror))
        if isinstance(error, av.error.HTTPUnauthorizedError):
            return refusals.why_unauthorized(self.address, self.trust)
        cause = UNCLEAR_CAUSES.get(type(error), str(error.strerror))
        if error.errno == errno.EIO:  # which is all that FFmpeg says of these
            if fault := self.trust.fault_at(self.address):
                return untrusted(fault, self._setting)
            cause = (
                "it has hung up, or redirects to a host that is not found, or whose certificate is "
                f"not trusted by {self._setting.rstrip(',')}"
            )
        if self._scheme.startswith("http") and not self.is_camera and "http" in getproxies():
            return cause  # the server may be out of reach but through the proxy
        return refusals.why_unreadable(self.address, self.trust) or cause
