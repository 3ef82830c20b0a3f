"""Decodes a JPEG only if all its picture data are there.

libjpeg does not fail on a file that is cut and then goes on with other bytes. It takes those for
picture data, and from the first marker among them it paints the rest grey. It only prints a
warning, which OpenCV does not pass on. So the file is given other endings, to see what changes.
"""

import string
from collections.abc import Callable
from contextlib import suppress

import av
import numpy as np

from .jpeg import END, ZEROS, CodedPicture, coded_picture

Decode = Callable[[bytes], np.ndarray]  # raises ValueError if it runs out of data

READ_AHEAD = b"\xff\0" * 8  # as many coded bytes as libjpeg reads ahead, and no valid code
FILLER = bytes(range(0x95, 0xF5, 6))  # any bytes but markers, and more than it reads ahead
# More, in the form of restart intervals, as one interval may be too short to show a difference.
INTERVALS = b"".join(bytes([0xFF, 0xD0 + n % 8]) + FILLER[n:] + FILLER[:n] for n in range(16))
# What may stand after a cut with no marker in it: the zeros of a stalled copy, or an error page.
# Each has the most bytes of its kind that real data may end in by chance.
PADDINGS = ((b"\0", 2), (string.printable.encode(), 12))


def decode_whole(data: bytes, decode: Decode) -> np.ndarray:
    """Raises ValueError if it is cut short. Only the end marker may be missing."""
    coded = coded_picture(data)
    if coded.has_end_marker and not coded.is_huffman:
        return decode(data)  # arithmetic coding lets data stop early, so no decoder can tell
    if coded.has_end_marker and not coded.body.endswith(ZEROS):
        # The usual file. With no end marker to stop at, libjpeg fails if it needs more data. But
        # with several scans it waits for that marker, so FFmpeg is asked.
        if coded.scans == 1:
            with suppress(ValueError):
                return decode(coded.body + READ_AHEAD)
        elif _ffmpeg_accepts(coded.body + END):
            return decode(coded.body + END)
    return _decode_doubtful(coded, decode)


def _decode_doubtful(coded: CodedPicture, decode: Decode) -> np.ndarray:
    def decode_if_enough(body: bytes) -> np.ndarray | None:
        """If an end marker and made-up data give one picture, nothing beyond `body` was needed."""
        with suppress(ValueError):
            # With one scan the decoder needs no marker, and would log the filler before one.
            picture = decode(body + FILLER + (INTERVALS + END if coded.scans > 1 else b""))
            if np.array_equal(picture, decode(body + END)):
                return picture
        return None

    unpadded = min((_without(coded.body, *padding) for padding in PADDINGS), key=len)
    if (picture := decode_if_enough(unpadded)) is not None:
        return picture
    # A flat picture's own data can be zeros. Then the decoder needs them up to the end marker.
    may_be_flat = coded.has_end_marker and coded.body.endswith(ZEROS)
    if may_be_flat and decode_if_enough(coded.body[: -len(FILLER)]) is None:
        picture = decode_if_enough(coded.body)
    if picture is None:
        raise ValueError("the picture's data are cut short")
    return picture


def _without(body: bytes, padding: bytes, by_chance: int) -> bytes:
    return body[: len(body.rstrip(padding)) + by_chance]


def _ffmpeg_accepts(data: bytes) -> bool:
    """It fails where data run out, and also on some rare kinds of whole files."""
    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.options = {"err_detect": "explode", "lowres": "3"}  # an eighth of the size is quickest
    decoder.thread_count = 1
    try:
        return bool(decoder.decode(av.Packet(data)))
    except av.FFmpegError:
        return False
