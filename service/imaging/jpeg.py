"""What a JPEG file's markers say, read without decoding it.

Pillow reads them too, but it stops at the first scan, and takes too long for the event loop.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import TooLarge

# Encoders write about 10 scans. Each is a pass over the whole picture, yet can take a few bytes.
MAX_SCANS = 100
MAX_SEGMENTS = 10_000  # real files have tens, or hundreds with a depth map in their metadata
QUICK_SEGMENTS = 64  # what is looked through in a file for the GPU
SEARCH_BYTES = 64 << 10  # a search holds the interpreter's lock, so it goes a stretch at a time

SIGNATURE, END = b"\xff\xd8\xff", b"\xff\xd9"
BASELINE_FRAME, PROGRESSIVE_FRAME = 0xC0, 0xC2
END_OF_IMAGE, START_OF_SCAN, EXIF, ADOBE = 0xD9, 0xDA, 0xE1, 0xEE
HUFFMAN, QUANTISATION, RESTART_INTERVAL = 0xC4, 0xDB, 0xDD
COMMENT = 0xFE
METADATA = {*range(0xE0, 0xF0), COMMENT}
# Of the channels, for the GPU's decoder: grey, 4:4:4, 4:2:2, 4:4:0 and 4:2:0.
SAMPLINGS = {b"\x11", b"\x22", b"\x11\x11\x11", b"\x21\x11\x11", b"\x12\x11\x11", b"\x22\x11\x11"}
FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
HUFFMAN_FRAMES, PROGRESSIVE_FRAMES = (0xC0, 0xC1, 0xC2), (0xC2, 0xCA)
# Not a stuffed zero, a marker without a length, or padding.
MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
# Those at which a scan's coded data stop, without and with restart intervals.
ANY_MARKER = re.compile(rb"\xff[^\x00\xff]")
MARKER_BUT_RESTART = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
ZEROS = bytes(32)  # coded data that end so are padded, or of a very flat picture


@dataclass(slots=True)
class PlainJpeg:
    """A whole file of the plain kind that a GPU's decoder reads. Its size is as stored."""

    data: bytes | memoryview
    length: int  # up to its end marker; cameras and phones write more bytes after that
    width: int
    height: int
    exif: bytes
    is_progressive: bool = False


class _Missing:
    """The coefficients of a picture to which no scan has yet given their last bit."""

    def __init__(self, channels: bytes, is_progressive: bool) -> None:
        self._by_channel = {channel: set(range(64)) for channel in channels}
        self._is_progressive = is_progressive

    def __bool__(self) -> bool:
        return any(self._by_channel.values())

    def add_scan(self, header: bytes) -> None:
        """Raises KeyError if it is the last one of a channel that the picture does not have."""
        first, last, bits = header[-3:] if self._is_progressive else (0, 63, 0)
        if bits & 0x0F == 0:
            for channel in header[1:-3:2]:
                self._by_channel[channel].difference_update(range(first, last + 1))


def read_baseline(data: bytes) -> PlainJpeg | None:
    """None unless it is 8-bit grey or YCbCr in one scan. Its time is bounded, but for a search."""
    if not (head := _read_head(data, BASELINE_FRAME)):
        return None
    pixels_start = _segment_end(data, head.scan_start)
    scan = data[head.scan_start : pixels_start]
    if len(scan) < 5 or scan[4] != len(head.channels):
        return None
    end = _end_marker(data, scan, pixels_start)
    return None if end is None else PlainJpeg(data, end + len(END), *head.size, head.exif)


def read_progressive(data: bytes) -> PlainJpeg | None:
    """The same for a progressive file that has all its scans, as nvJPEG would notice no cut."""
    if not (head := _read_head(data, PROGRESSIVE_FRAME)):
        return None
    missing, position = _Missing(head.channels, is_progressive=True), head.scan_start
    for _ in range(QUICK_SEGMENTS):
        if data.startswith(END, position):
            if missing or data.endswith(ZEROS, 0, position):
                return None
            return PlainJpeg(data, position + len(END), *head.size, head.exif, is_progressive=True)
        if position + 4 > len(data) or data[position] != 0xFF:
            return None
        marker, start, position = data[position + 1], position + 4, _segment_end(data, position)
        content = data[start:position]
        if marker == START_OF_SCAN and content and len(content) == 4 + 2 * content[0]:
            if not set(content[1:-3:2]) <= set(head.channels):
                return None
            missing.add_scan(content)
            following = _find_marker(data, position, MARKER_BUT_RESTART)
            position = following.start() if following else len(data)
        elif not _is_plain_table(marker, content):
            return None
    return None


class _Head(NamedTuple):
    size: tuple[int, int]
    channels: bytes  # their ids
    exif: bytes
    scan_start: int  # the place of the first scan's marker


def _segment_end(data: bytes, position: int) -> int:
    return position + 2 + (data[position + 2] << 8 | data[position + 3])


def _read_head(data: bytes, frame_marker: int) -> _Head | None:
    if not data.startswith(SIGNATURE):
        return None
    position, frame, exif = 2, b"", b""
    for _ in range(QUICK_SEGMENTS):
        if position + 4 > len(data) or data[position] != 0xFF:
            return None
        marker, start, position = data[position + 1], position + 4, _segment_end(data, position)
        if marker in FRAMES:
            if marker != frame_marker or frame:
                return None
            frame = data[start:position]
        elif marker == EXIF and not exif and data.startswith(b"Exif\0", start):
            exif = data[start:position]
        elif marker == ADOBE and data[start + 11 : start + 12] == b"\0":
            return None  # stored as RGB, which the GPU would take for YCbCr
        elif marker == START_OF_SCAN:
            return _plain_head(frame, exif, start - 4)
        elif marker not in METADATA and not _is_plain_table(marker, data[start:position]):
            return None
    return None


def _is_plain_table(marker: int, content: bytes) -> bool:
    """Whether it is as long as its content says, so that no decoder can find a frame inside it.

    The GPU's memory for a picture is made for the size that we have read.
    """
    if marker == QUANTISATION:
        return len(content) % 65 == 0 and max(content[::65], default=4) < 4
    position = 0
    while marker == HUFFMAN and position < len(content) and content[position] & 0xEE == 0:
        position += 17 + sum(content[position + 1 : position + 17])
    return len(content) == (2 if marker == RESTART_INTERVAL else position) > 0


def _plain_head(frame: bytes, exif: bytes, scan_start: int) -> _Head | None:
    if len(frame) < 9:
        return None
    bits, channels, first_channel = frame[0], frame[5], frame[6]
    height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
    if bits != 8 or channels not in (1, 3) or first_channel == ord("R") or not width * height:
        return None
    if len(frame) != 6 + 3 * channels or frame[7::3] not in SAMPLINGS:
        return None
    return _Head((width, height), frame[6::3], exif, scan_start)


def _end_marker(data: bytes, scan: bytes, pixels_start: int) -> int | None:
    """Its place; None if the file may be cut short, which the hardware would not notice.

    A search for the first marker takes too long to make for every file. So a file that ends as it
    should is only searched for its scan's header, which a second picture would repeat.
    """
    end = len(data) - len(END)
    ends_well = data.endswith(END, pixels_start) and not data.endswith(ZEROS + END)
    if not ends_well or data.find(scan, pixels_start) >= 0:
        marker = _find_marker(data, pixels_start, MARKER_BUT_RESTART)
        if not marker or marker[0] != END:
            return None
        end = marker.start()
    return None if data.endswith(ZEROS, pixels_start, end) else end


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


@dataclass(slots=True)
class CodedPicture:
    """A file's first picture, up to where the coded data of its last scan stop."""

    body: bytes
    has_end_marker: bool  # right after `body`
    scans: int
    is_huffman: bool  # nearly all are; the others are arithmetic or lossless


def coded_picture(data: bytes) -> CodedPicture:
    """Raises ValueError if the file lacks whole scans."""
    missing = _Missing(b"", is_progressive=False)
    frame = scans = coded_start = 0
    has_restarts = False
    for marker, start in _segments(data):
        end = start - 2 + int.from_bytes(data[start - 2 : start])
        if marker in FRAMES and not frame:
            frame = marker
            missing = _Missing(data[start + 6 : end : 3], frame in PROGRESSIVE_FRAMES)
        elif marker == RESTART_INTERVAL:
            has_restarts = any(data[start:end])
        elif marker == START_OF_SCAN:
            scans, coded_start = scans + 1, end
            missing.add_scan(data[start:end])
            if not missing:
                break
    # A maker's own data may follow, and with it anything that looks like a marker.
    stop = _find_marker(data, coded_start, MARKER_BUT_RESTART if has_restarts else ANY_MARKER)
    has_end_marker = bool(stop and stop[0] == END)
    # A progressive file may end before the finest bits, if it says so with its end marker.
    if not scans or (missing and not (has_end_marker and frame in PROGRESSIVE_FRAMES)):
        raise ValueError("scans are missing")
    body = data[: stop.start() if stop else None].rstrip(b"\xff")
    return CodedPicture(body, has_end_marker, scans, frame in HUFFMAN_FRAMES)


def with_comment(data: bytes, comment: bytes) -> bytes:
    """It follows the first segment, as JFIF's own has to stay first."""
    place = _segment_end(data, 2)
    segment = bytes([0xFF, COMMENT]) + (2 + len(comment)).to_bytes(2) + comment
    return b"".join([data[:place], segment, memoryview(data)[place:]])


def _find_marker(
    data: bytes, position: int, kind: re.Pattern[bytes] = MARKER
) -> re.Match[bytes] | None:
    for start in range(position, len(data), SEARCH_BYTES):
        if found := kind.search(data, start, start + SEARCH_BYTES + 1):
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
