"""Opens what a user names: a file, an address or a webcam. And, with less trust, an upload."""

import errno
import io
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from typing import BinaryIO, cast

import av
from av.container import InputContainer

from ..errors import BadOption, RequestError, TooLarge, Unsupported
from ..imaging.decode import MAX_PIXELS
from . import addresses, mjpeg, sequences
from .containers import open_container
from .network import SETTING, WAIT_SECONDS, Remote
from .reader import Video
from .tls import TlsVerify, read_trust

Source = str | os.PathLike[str] | int | bytes

WEBCAMS = {"linux": ("v4l2", "/dev/video{}"), "darwin": ("avfoundation", "{}:none")}

UPLOAD_PIXELS, UPLOAD_FRAMES = 16_000_000, 108_000  # an hour at 30 frames a second
# Formats that hold their own media. Playlists (hls, dash, concat, sdp) are not among them.
UPLOAD_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,dv,dhav,gif,apng,ivf,obu,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,mjpeg,mpjpeg,jpeg_pipe,png_pipe"
)


def open_source(
    source: Source, max_pixels: int = MAX_PIXELS, tls_verify: TlsVerify = True
) -> Video:
    """Raises OSError if it cannot be reached, and a RequestError if it is no video."""
    if isinstance(source, bytes):
        return Video(_open_bytes(source, max_pixels), "the video", max_pixels, is_stored=True)
    if not isinstance(source, str | os.PathLike | int):
        raise BadOption(
            f"the source is a {type(source).__name__}, not a path, an address, a webcam's number "
            "or a file's bytes"
        )
    text = str(source) if isinstance(source, int) else os.fspath(source)
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return open_webcam(text, max_pixels)
    if not os.path.exists(text):
        if text.isdecimal():
            return open_webcam(text, max_pixels)
        if addresses.scheme_of(text):
            name, trust = addresses.shown(text), read_trust(tls_verify, SETTING)
            return Remote(addresses.for_ffmpeg(text), name, max_pixels, trust).open()
        if addresses.is_address(text):
            raise BadOption("the source is no file, nor an address such as rtsp://HOST/PATH")
    return open_file(text, max_pixels)


def open_upload(data: bytes, max_pixels: int, cancelled: Event | None = None) -> Video:
    """As media only: whatever it refers to stays unopened. Its length is checked beforehand."""
    max_pixels = min(max_pixels, UPLOAD_PIXELS)
    trial = Video(_open_bytes(data, max_pixels), "the video", max_pixels, cancelled=cancelled)
    try:
        if trial.has_more_frames_than(UPLOAD_FRAMES):
            raise TooLarge(f"the video has over {UPLOAD_FRAMES:,} frames, the limit; split it")
    finally:
        trial.close()
    return Video(_open_bytes(data, max_pixels), "the video", max_pixels, cancelled=cancelled)


def _open_bytes(data: bytes, max_pixels: int) -> InputContainer:
    if not data:
        raise RequestError("the video is empty")
    options = {"format_whitelist": UPLOAD_FORMATS, "protocol_whitelist": "none"}
    try:
        return open_container(io.BytesIO(data), options, max_pixels, _format_of(data))
    except av.FFmpegError:
        raise _not_a_video("the video", data, " A playlist is not taken.") from None


def open_file(path: str, max_pixels: int) -> Video:
    """`-` is standard input. FFmpeg takes a name such as `%04d.jpg` for a row of pictures."""
    if os.path.isdir(path):
        raise BadOption(f"{path} is a folder; name a video, or its pictures as {path}/%04d.jpg")
    file, name, head = _standard_input() if path == "-" else (f"file:{path}", path, _head_of(path))
    with ExitStack() as held:
        options = {}
        pictures, why_incomplete = sequences.without_empty(sequences.numbered_files(path))
        if why_incomplete and not pictures:
            raise RequestError(f"{name} has no picture: {why_incomplete}")
        if pictures:
            pattern, first = sequences.without_gaps(path, pictures, held)
            file, options = f"file:{pattern}", {"start_number": str(first)}
        try:
            container = open_container(file, options, max_pixels, _format_of(head))
        except av.FFmpegError as error:
            if error.errno in (errno.ENOENT, errno.EACCES):
                raise OSError(error.errno, error.strerror, path) from None
            raise _not_a_video(name, head) from None
        is_stored = os.path.isfile(path) and path != "-"
        video = Video(
            container, name, max_pixels, why_incomplete=lambda: why_incomplete, is_stored=is_stored
        )
        video.resources.push(held.pop_all())
        return video


def _head_of(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with Path(path).open("rb") as file:
        return file.read(mjpeg.HEAD_BYTES)


def _standard_input() -> tuple[BinaryIO, str, bytes]:
    """A file that gives the bytes as they come, its name, and its first bytes."""
    # Not `sys.stdin.buffer`: Python aborts if it ends while a thread waits in that.
    pipe = io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False))
    head = pipe.read(mjpeg.HEAD_BYTES)
    unread = io.BytesIO(head)
    file = SimpleNamespace(read=lambda size: unread.read(size) or pipe.read1(size))
    return cast(BinaryIO, file), "the input", head


def _format_of(head: bytes) -> str | None:
    """None leaves it to FFmpeg."""
    return "mjpeg" if mjpeg.is_saved_stream(head) else None


def _not_a_video(name: str, head: bytes, hint: str = "") -> RequestError:
    if head[4:8] == b"ftyp":
        return RequestError(
            f"{name} is damaged or cut short: its index cannot be read. An MP4 file has that at "
            "its end, so copy it again, or let its recording finish."
        )
    return Unsupported(
        f"{name} is damaged, or not in a format of video such as MP4, MKV or AVI.{hint}"
    )


def open_webcam(device: str, max_pixels: int) -> Video:
    if sys.platform not in WEBCAMS:
        raise BadOption("webcams are read on Linux and macOS only")
    driver, pattern = WEBCAMS[sys.platform]
    device = pattern.format(device) if device.isdecimal() else device
    options = {"framerate": "30"} if driver == "avfoundation" else {}  # its default suits few
    try:
        container = open_container(device, options, max_pixels, driver, WAIT_SECONDS)
    except av.FFmpegError as error:
        raise ConnectionError(f"cannot open the webcam {device}: {error.strerror}") from None
    return Video(container, f"the webcam {device}", max_pixels, is_live=True)
