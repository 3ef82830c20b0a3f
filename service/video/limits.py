"""The limit on a frame's pixels. A stream may change its size at any frame."""

import math
from contextlib import suppress

import av

from ..errors import RequestError, TooLarge
from ..imaging.headers import read_header


def decoder_limit(max_pixels: int) -> dict[str, str]:
    """Options by which FFmpeg refuses a frame before it takes the memory for it.

    FFmpeg counts the padding at a frame's edges too, so these leave room for that.
    """
    padding = 256 * math.isqrt(max_pixels) + 65536
    return {"max_pixels": str(min(max_pixels + padding, 2**31 - 1))}


def check_size(name: str, width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise TooLarge(
            f"{name} is {width} x {height} pixels; the limit is {max_pixels / 1e6:g} megapixels"
        )


def decode_within(
    max_pixels: int, name: str, decoder: av.VideoCodecContext, packet: av.Packet | None
) -> list[av.VideoFrame]:
    """Raises TooLarge for a frame over the limit, which FFmpeg would pass off as a damaged one."""
    if not decoder.is_open:
        check_size(name, decoder.width, decoder.height, max_pixels)
        decoder.options = decoder.options | decoder_limit(max_pixels)
    try:
        frames = decoder.decode(packet)
    except av.FFmpegError:
        check_size(name, *_refused_size(decoder, packet), max_pixels)
        raise
    for frame in frames:
        check_size(name, frame.width, frame.height, max_pixels)
    return frames


def _refused_size(decoder: av.VideoCodecContext, packet: av.Packet | None) -> tuple[int, int]:
    """The decoders of H.264 and H.265 keep it. Those of JPEG and PNG forget it."""
    if packet is not None and decoder.name in ("mjpeg", "png"):
        with suppress(RequestError):
            header = read_header(bytes(packet))
            return header.width, header.height
    return decoder.width, decoder.height
