"""MJPEG in a file: JPEGs one after another, bare or as the multipart parts that a camera sends.

FFmpeg's demuxer for the parts, `mpjpeg`, takes a closing boundary for damage, and loses the last
frame if the parts state no length. Its `mjpeg` finds each JPEG by its markers, and so reads both.
"""

import re

HEAD_BYTES = 2048
FORMATS = ("mjpeg", "jpeg_pipe")  # FFmpeg's demuxers that go by the markers
UNTIMED = (*FORMATS, "mpjpeg")  # for which FFmpeg makes the times up
_FIRST_PART = re.compile(rb"[\t\r\n -~]{1,%d}\n(?=\xff\xd8\xff)" % HEAD_BYTES)
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


def is_saved_stream(head: bytes) -> bool:
    """Whether lines of text and then a JPEG begin it. Those of an HTML form do not count."""
    text = _FIRST_PART.match(head)
    return bool(text and b"form-data" not in text[0].lower())


def is_cut(last: bytes, previous: bytes) -> bool:
    """Whether the last JPEG stops early. Some cameras end none with a marker, so it is compared."""
    return _has_end(previous) and not _has_end(last)


def _has_end(jpeg: bytes) -> bool:
    return jpeg.rfind(_END_OF_IMAGE) > jpeg.rfind(_START_OF_SCAN)  # a thumbnail has both too
