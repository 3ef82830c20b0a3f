"""Opens a video at an address, for `track`. No password goes to a server that is not trusted."""

import errno
from contextlib import ExitStack, closing
from time import monotonic
from urllib.parse import urlsplit

import av

from ..errors import BadOption
from . import addresses, relay
from .containers import open_container
from .reader import WAIT_SECONDS, Video, cause_of
from .tls import TlsVerify, Trust, read_trust, untrusted

SETTING = "--tls-verify (in Python, tls_verify)"
LIVE_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "udp", "tcp")
# For these schemes and formats FFmpeg makes further connections, and drops our TLS options.
UNCHECKED_SCHEMES = ("rtmpts", "gophers")
PLAYLISTS = {"hls", "dash", "imf", "concat", "image2", "vobsub", "mlv"}


def open_address(address: str, max_pixels: int, tls_verify: TlsVerify) -> Video:
    if not addresses.scheme_of(address):
        raise BadOption("the source is no file, nor an address such as rtsp://HOST/PATH")
    name, trust = addresses.shown(address), read_trust(tls_verify, SETTING)
    address = addresses.for_ffmpeg(address)
    if trust.checks and not _can_be_checked(address):
        raise BadOption(
            f"FFmpeg cannot check the certificate of {name}. Use rtsps://, https://, or rtmps:// "
            f"with no login; or set {SETTING} to false, and anyone in between can read the password"
        )
    with ExitStack() as held:
        options = held.enter_context(trust.ffmpeg_options(address))
        started = monotonic()
        try:
            video = _open_stream(address, name, max_pixels, options)
        except av.FFmpegError as error:
            if error.errno != errno.EINVAL or not address.startswith("http"):
                cause = _cause(error, monotonic() - started, address, trust)
                raise ConnectionError(f"cannot open {name}: {cause}") from None
            video = None  # its format is not on the whitelist
        video = video or _open_playlist(address, name, max_pixels, trust, held)
        video.resources.push(held.pop_all())
        return video


def _can_be_checked(address: str) -> bool:
    """RTMP connects a second time to log in."""
    scheme = addresses.scheme_of(address)
    logs_in = scheme == "rtmps" and urlsplit(address).username is not None
    return not (logs_in or scheme in UNCHECKED_SCHEMES)


def _open_stream(address: str, name: str, max_pixels: int, options: dict[str, str]) -> Video:
    scheme = addresses.scheme_of(address)
    options = options | {"format_whitelist": ",".join(av.formats_available - PLAYLISTS)}
    if scheme.startswith("rtsp"):
        options |= {"rtsp_transport": "tcp", "allowed_media_types": "video"}
    container = open_container(address, options, max_pixels, timeout=WAIT_SECONDS)
    has_no_end = not container.duration and not container.size
    return Video(container, name, max_pixels, is_live=scheme in LIVE_SCHEMES or has_no_end)


def _open_playlist(
    address: str, name: str, max_pixels: int, trust: Trust, held: ExitStack
) -> Video:
    parts = held.enter_context(closing(relay.Relay(trust.context(address), SETTING, WAIT_SECONDS)))
    started = monotonic()
    try:
        container = open_container(
            parts.local(address), relay.FFMPEG_OPTIONS, max_pixels, "hls", WAIT_SECONDS
        )
    except av.FFmpegError as error:
        cause = f"{cause_of(error, monotonic() - started)}. Of playlists, only HLS is read"
        raise ConnectionError(f"cannot open {name}: {parts.failure or cause}") from None
    # Not as a live source: its frames come a part at a time, and all but the last would be dropped.
    return Video(container, name, max_pixels, why_incomplete=lambda: parts.failure)


def _cause(error: av.FFmpegError, waited: float, address: str, trust: Trust) -> str:
    cause = cause_of(error, waited)
    if isinstance(error, av.error.ProtocolNotFoundError):
        return f"{cause}. An address starts with rtsp://, http:// or the like"
    if error.errno == errno.EIO and trust.checks and waited < WAIT_SECONDS:
        if fault := trust.fault_at(address):
            return untrusted(fault, SETTING)
        cause = (
            "its host is not found, has hung up, or redirects to one whose certificate is not "
            f"trusted by {SETTING}"
        )
    if "@" in address and not isinstance(error, ConnectionRefusedError):
        cause += ". In a password, write % as %25, @ as %40, # as %23 and / as %2F"
    return cause
