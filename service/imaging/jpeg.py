"""What a JPEG file's markers say, read without decoding it.

Pillow reads them too, but it stops at the first scan, and takes too long for the event loop.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import TooLarge

# Encoders write about 10 scans. Each is a pass over the whole picture, yet can take a few bytes.
MAX_SCANS = 100
MAX_SEGMENTS = 10_000  # real files have tens, or hundreds with a depth map in their metadata
QUICK_SEGMENTS = 64  # what `read_baseline` looks through
SEARCH_BYTES = 64 << 10  # a search holds the interpreter's lock, so it goes a stretch at a time

SIGNATURE, START, END = b"\xff\xd8\xff", b"\xff\xd8", b"\xff\xd9"
BASELINE_FRAME, END_OF_IMAGE, START_OF_SCAN, EXIF, ADOBE = 0xC0, 0xD9, 0xDA, 0xE1, 0xEE
FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# Not a stuffed zero, a marker without a length, or padding.
MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
FILLER = bytes(range(0x95, 0xF5, 6))  # any bytes but markers, and more than a decoder reads ahead


@dataclass(slots=True)
class BaselineJpeg:
    """A whole file of the plain kind that a GPU's decoder reads. Its size is as stored."""

    data: bytes | memoryview
    length: int  # up to its end marker; cameras and phones write more bytes after that
    width: int
    height: int
    exif: bytes


def read_baseline(data: bytes) -> BaselineJpeg | None:
    """None unless it is 8-bit grey or YCbCr in one scan. Its time is bounded, but for a search."""
    if not data.startswith(SIGNATURE):
        return None
    position, frame, exif = 2, b"", b""
    for _ in range(QUICK_SEGMENTS):
        if position + 4 > len(data) or data[position] != 0xFF:
            return None
        marker, start = data[position + 1], position + 4
        position += 2 + (data[position + 2] << 8 | data[position + 3])
        if marker in FRAMES:
            if marker != BASELINE_FRAME or frame:
                return None
            frame = data[start:position]
        elif marker == EXIF and not exif and data.startswith(b"Exif\0", start):
            exif = data[start:position]
        elif marker == ADOBE and data[start + 11 : start + 12] == b"\0":
            return None  # stored as RGB, which the GPU would take for YCbCr
        elif marker == START_OF_SCAN:
            return _baseline(data, frame, data[start:position], position, exif)
    return None


def _baseline(
    data: bytes, frame: bytes, scan: bytes, pixels_start: int, exif: bytes
) -> BaselineJpeg | None:
    if len(frame) < 9 or not scan:
        return None
    bits, channels, first_channel = frame[0], frame[5], frame[6]
    height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
    if bits != 8 or channels not in (1, 3) or first_channel == ord("R") or scan[0] != channels:
        return None
    # Without this marker the file is cut short, which the hardware would not notice.
    end = data.rfind(END, pixels_start)
    if end < 0 or not width or not height:
        return None
    return BaselineJpeg(data, end + len(END), width, height, exif)


def count_scans(data: bytes) -> int:
    """Those of the file's first picture. Raises as soon as it is past a limit."""
    scans = 0
    for marker, _ in _segments(data):
        if marker == START_OF_SCAN:
            scans += 1
        if scans > MAX_SCANS:
            raise TooLarge(
                f"the JPEG image has over {MAX_SCANS} scans, the limit; an ordinary one has up to "
                "a dozen. Save it again."
            )
    return scans


def first_frame(data: bytes) -> bytes:
    """The six bytes that hold its bits, height, width and channels; fewer if it is cut short."""
    for marker, start in _segments(data):
        if marker in FRAMES:
            return data[start : start + 6]
    return b""


def with_two_endings(data: bytes) -> tuple[bytes, bytes]:
    """A file that lacks its end marker, completed in two ways. Raises if it lacks whole scans.

    The first has the marker put back. But a decoder that meets that too early paints the rest
    grey, and does not say so. So the second has made-up data there. If the two decode to the same
    picture, the decoder needed nothing beyond the file.
    """
    scans, start = _last_scan(data)
    # A maker's own data may follow, and with it anything that looks like a marker.
    marker = _find_marker(data, start)
    body = data[: marker.start() if marker else None].removesuffix(START).rstrip(b"\xff")
    # With several scans a decoder waits for the marker. With one, it would log the filler.
    return body + END, body + FILLER + (END if scans > 1 else b"")


def _last_scan(data: bytes) -> tuple[int, int]:
    """The number of the scan that completes the picture, and where its coded data start."""
    missing: dict[int, set[int]] = {}  # by channel, the coefficients that lack their last bit
    scans = 0
    for marker, start in _segments(data):
        end = start - 2 + int.from_bytes(data[start - 2 : start])
        if marker in FRAMES and not missing:
            missing = {channel: set(range(64)) for channel in data[start + 6 : end : 3]}
        elif marker == START_OF_SCAN:
            scans += 1
            first, last, bits = data[end - 3 : end]
            if bits & 0x0F == 0:
                for channel in data[start + 1 : end - 3 : 2]:
                    missing[channel] -= set(range(first, last + 1))
            if not any(missing.values()):
                return scans, end
    raise ValueError("scans are missing")


def _find_marker(data: bytes, position: int) -> re.Match[bytes] | None:
    for start in range(position, len(data), SEARCH_BYTES):
        if found := MARKER.search(data, start, start + SEARCH_BYTES + 1):
            return found
    return None


def _segments(data: bytes) -> Iterator[tuple[int, int]]:
    """The marker of each segment of the first picture, and where its content starts."""
    position, count = 2, 0
    while found := _find_marker(data, position):
        marker = found[0][1]
        if marker == END_OF_IMAGE:
            return
        count += 1
        if count > MAX_SEGMENTS:
            raise TooLarge(
                f"the JPEG image has over {MAX_SEGMENTS} segments, the limit. Save it again."
            )
        yield marker, found.end() + 2
        position = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
