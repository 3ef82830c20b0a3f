"""The tags of a TIFF file's first page. EXIF data has the same layout."""

import struct

import numpy as np

from ..errors import TooLarge

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF's
MAX_TAGS = 4096  # libtiff's own limit
WIDTH, HEIGHT, ORIENTATION, STRIP_LENGTHS = 256, 257, 274, 279
TILE_WIDTH, TILE_HEIGHT, TILE_LENGTHS = 322, 323, 325
_WANTED = {WIDTH, HEIGHT, ORIENTATION, STRIP_LENGTHS, TILE_WIDTH, TILE_HEIGHT, TILE_LENGTHS}
_INTEGERS = {1: "u1", 3: "u2", 4: "u4", 6: "i1", 8: "i2", 9: "i4", 16: "u8", 17: "i8"}  # by type


def read_tags(data: bytes) -> dict[int, np.ndarray]:
    """The values of the tags named above. Damage raises `struct.error` or `ValueError`."""
    order = "<" if data.startswith(b"II") else ">"
    is_big = b"+" in data[2:4]
    offset = struct.Struct(order + ("Q" if is_big else "I"))
    tag_count = struct.Struct(order + ("Q" if is_big else "H"))
    entry = struct.Struct(order + ("HHQ" if is_big else "HHI"))  # then the values, or their offset

    (position,) = offset.unpack_from(data, offset.size)
    (count,) = tag_count.unpack_from(data, position)
    if count > MAX_TAGS:
        raise TooLarge(f"the TIFF image has over {MAX_TAGS:,} tags, the limit. Save it again.")
    position += tag_count.size
    tags: dict[int, np.ndarray] = {}
    for _ in range(count):
        if position + entry.size + offset.size > len(data):
            break
        tag, kind, length = entry.unpack_from(data, position)
        if tag in _WANTED and tag not in tags and kind in _INTEGERS:
            dtype, start = np.dtype(order + _INTEGERS[kind]), position + entry.size
            if length * dtype.itemsize > offset.size:
                (start,) = offset.unpack_from(data, start)
            tags[tag] = np.frombuffer(data, dtype, length, start)
        position += entry.size + offset.size
    return tags


def exif_orientation(exif: bytes, default: int = 1) -> int:
    """The value of the orientation tag in a file's EXIF data. 1 is upright."""
    try:
        return int(read_tags(exif.removeprefix(b"Exif\0\0"))[ORIENTATION][0])
    except (LookupError, ValueError, OverflowError, struct.error):
        return default  # damaged metadata does not spoil the picture
