"""A PNG file's chunks, and how to keep surplus data in them from its decoder."""

import struct
from collections.abc import Iterator

from zlib_ng import zlib_ng as zlib  # twice as fast as Python's own

from ..errors import TooLarge

SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_CHUNKS = 100_000  # a file of 128 MiB usually has 16,000
# `without_surplus` needs twice the picture's memory. Larger pictures are decoded one at a time,
# where a slow one delays no photo.
MOST_TRIMMED_PIXELS = 16_000_000
CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
CHUNK_BYTES = 1 << 20  # libpng and OpenCV both limit a chunk's size


def chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each one's kind, and all its bytes: 8 of length and kind, the content, and 4 of checksum."""
    position, whole = len(SIGNATURE), memoryview(data)
    for _ in range(MAX_CHUNKS):
        if position >= len(data):
            return
        kind = data[position + 4 : position + 8]
        end = position + 12 + int.from_bytes(data[position : position + 4])
        yield kind, whole[position:end]
        if kind == b"IEND":
            return
        position = end
    raise TooLarge(f"the PNG image has over {MAX_CHUNKS:,} chunks, the limit. Save it again.")


def without_surplus(data: bytes) -> bytes:
    """The same picture, inflated as far as its last pixel, and stored with no compression.

    libpng would inflate whatever follows that pixel too, which can be a gigabyte for each MB.
    """
    width, height, bits, colour_type = struct.unpack_from(">IIBB", data, 16)
    if width * height > MOST_TRIMMED_PIXELS:
        return data
    # Each row has a byte for its filter, and may end in a part of one. Interlacing doubles rows.
    most = width * height * CHANNELS[colour_type] * bits // 8 + 4 * height + 16
    parts = list(chunks(data))
    kinds = [kind for kind, _ in parts]
    compressed = b"".join(chunk[8:-4] for kind, chunk in parts if kind == b"IDAT")
    try:
        stored = memoryview(zlib.compress(zlib.decompressobj().decompress(compressed, most), 0))
    except zlib.error:  # type: ignore[misc]  # libpng stops there too, and judges the picture
        return data
    pieces: list[bytes | memoryview] = [chunk for kind, chunk in parts if kind != b"IDAT"]
    first = kinds.index(b"IDAT")
    pieces[first:first] = _data_chunks(stored)
    return b"".join([SIGNATURE, *pieces])


def _data_chunks(stream: memoryview) -> Iterator[bytes | memoryview]:
    for start in range(0, len(stream), CHUNK_BYTES):
        content = stream[start : start + CHUNK_BYTES]
        yield len(content).to_bytes(4) + b"IDAT"
        yield content
        yield zlib.crc32(content, zlib.crc32(b"IDAT")).to_bytes(4)
