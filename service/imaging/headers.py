"""Reads what an image file says of itself: its format, its size, and what decoding it will cost.

`PIL.Image.open` would tell the first two, but it applies a pixel limit that belongs to the whole
program. It also parses all metadata in Python, which for a crafted file of 2 MB takes seconds.
"""

import io
import math
import re
import struct
from dataclasses import dataclass

import numpy as np
from pi_heif import HeifImageFile
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.PpmImagePlugin import PpmImageFile

from ..errors import RequestError, TooLarge, Unsupported
from . import jpeg, png, tiff

MAX_PARTS = 100_000  # chunks or blocks
MAX_HEADER_READS = 10_000  # Pillow reads a header field by field, and a comment byte by byte
USUAL_SCANS = 18  # a progressive JPEG has 10 as a rule, or this many in CMYK
SCANS_PER_DECODE = 2  # this many further scans take about as long as a whole plain image
# The time that these take to decode, in pixels of a plain image.
JPEG2000_PIXEL, JPEG2000_TILE, TIFF_STRIP = 10, 1000, 100
# The longest side that each format's decoder reads. OpenCV's own limit holds for the others.
MAX_SIDES = {"JPEG": 65_500, "PNG": 1_000_000, "AVIF": 32_768}
OPENCV_MAX_SIDE = 1 << 20

AVIF_BRANDS = (b"avif", b"avis")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs")
SHARED_BRANDS = (b"mif1", b"msf1")
JPEG2000_CODESTREAM = b"\xff\x4f\xff\x51"


@dataclass(frozen=True)
class Header:
    format: str
    width: int  # as stored, not yet upright
    height: int
    effort: int  # the time to decode it, as the pixels of a plain image that takes as long
    orientation: int = 1  # as in EXIF; given only where the decoder does not apply it
    # If the decoder is not to see the whole file, the pieces that it gets.
    pieces: tuple[bytes | memoryview, ...] = ()


def read_header(data: bytes) -> Header:
    try:
        header = _read(data)
    except RequestError:
        raise
    except SyntaxError:  # Pillow's error for a kind of file that it does not know
        raise _unsupported() from None
    except Exception:  # each reader has errors of its own
        raise RequestError("the image's header is damaged or cut short") from None
    if min(header.width, header.height) < 1:
        raise RequestError("the image's header is damaged or cut short")
    _check_sides(header.format, header.width, header.height)
    return header


def _read(data: bytes) -> Header:
    if data.startswith(jpeg.SIGNATURE):
        return _jpeg(data)
    if data.startswith(png.SIGNATURE):
        return _png(data)
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return _webp(data)
    if data.startswith((b"GIF87a", b"GIF89a")):
        return _gif(data)
    if data.startswith(tiff.SIGNATURES):
        return _tiff(data)
    if data[4:8] == b"ftyp" and data[8:12] in AVIF_BRANDS + HEIF_BRANDS + SHARED_BRANDS:
        return _avif_or_heif(data)
    if data.startswith((b"\0\0\0\x0cjP  \r\n\x87\n", JPEG2000_CODESTREAM)):
        return _jpeg2000(data)
    if data.startswith(b"BM"):
        return _with_pillow(BmpImageFile, data)
    if re.match(rb"P[1-6f]\s", data):
        return _with_pillow(PpmImageFile, data)
    raise _unsupported()


def _jpeg(data: bytes) -> Header:
    scans = jpeg.count_scans(data)
    bits, height, width, channels = struct.unpack(">BHHB", jpeg.first_frame(data))
    if bits != 8 or channels not in (1, 3, 4):
        raise _unsupported()
    decodes = 1 + max(0, scans - USUAL_SCANS) // SCANS_PER_DECODE
    return Header("JPEG", width, height, effort=width * height * decodes)


def _png(data: bytes) -> Header:
    """Text and colour profiles are left out: libpng would inflate each, to 1,000 times its size."""
    first, width, height = struct.unpack_from(">4sII", data, 12)
    if first != b"IHDR":
        raise _unsupported()
    chunks = list(png.chunks(data))
    kept = [chunk for kind, chunk in chunks if kind not in (b"zTXt", b"iTXt", b"iCCP")]
    pieces = (memoryview(png.SIGNATURE), *kept) if len(kept) < len(chunks) else ()
    return Header("PNG", width, height, effort=width * height, pieces=pieces)


def _webp(data: bytes) -> Header:
    """The layout is that of RFC 9649."""
    kind, fields = struct.unpack_from("4s4x10s", data.ljust(30, b"\0"), 12)
    orientation = 1
    if kind == b"VP8 ":
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", fields, 6))
    elif kind == b"VP8L":
        (sides,) = struct.unpack_from("<I", fields, 1)
        width, height = (sides & 0x3FFF) + 1, (sides >> 14 & 0x3FFF) + 1
    elif kind == b"VP8X":
        width = int.from_bytes(fields[4:7], "little") + 1
        height = int.from_bytes(fields[7:10], "little") + 1
        orientation = _webp_orientation(data)
    else:
        raise _unsupported()
    return Header("WEBP", width, height, effort=width * height, orientation=orientation)


def _webp_orientation(data: bytes) -> int:
    metadata: dict[bytes, bytes] = {}
    position = 12
    for _ in range(MAX_PARTS):
        if position + 8 > len(data):
            in_xmp = re.search(rb'tiff:Orientation(?:="|>)(\d)', metadata.get(b"XMP ", b""))
            default = int(in_xmp[1]) if in_xmp else 1
            return tiff.exif_orientation(metadata.get(b"EXIF", b""), default)
        kind, size = struct.unpack_from("<4sI", data, position)
        if kind in (b"EXIF", b"XMP "):
            metadata[kind] = data[position + 8 : position + 8 + size]
        position += 8 + size + size % 2
    raise _too_many("WebP", "chunks")


def _gif(data: bytes) -> Header:
    """Keeps what the first frame needs, on a screen that holds it, and with no disposal method.

    Otherwise Pillow would prepare for a second frame as it opens the file, with its pixel limit.
    """
    width, height, flags = struct.unpack_from("<HHB", data, 6)
    palette_end = 13 + (6 << (flags & 7) if flags & 0x80 else 0)
    position, control, in_extension = palette_end, b"", False
    for _ in range(MAX_PARTS):
        if in_extension:  # which is a chain of blocks, each led by its length, up to an empty one
            in_extension = data[position] > 0
            position += 1 + data[position]
        elif data.startswith(b"!", position):
            if data.startswith(b"!\xf9\4", position) and data[position + 3] & 1:
                transparent = data[position + 6]
                control = b"!\xf9\4\1\0\0%c\0" % transparent
            position, in_extension = position + 2, True
        elif data[position] == ord(","):
            left, top, frame_width, frame_height = struct.unpack_from("<4H", data, position + 1)
            width, height = max(width, left + frame_width), max(height, top + frame_height)
            screen = data[:6] + struct.pack("<HH", width, height) + data[10:palette_end]
            pieces = (screen, control, memoryview(data)[position:])
            return Header("GIF", width, height, effort=width * height, pieces=pieces)
        else:
            position += 1
    raise _too_many("GIF", "blocks before its first frame")


def _tiff(data: bytes) -> Header:
    """Tiles are decoded whole, however small the picture, and may all point at the same bytes."""
    tags = tiff.read_tags(data)
    width, height = int(tags[tiff.WIDTH][0]), int(tags[tiff.HEIGHT][0])
    pixels = width * height
    if tiff.TILE_WIDTH in tags and tiff.TILE_HEIGHT in tags:
        across, down = int(tags[tiff.TILE_WIDTH][0]), int(tags[tiff.TILE_HEIGHT][0])
        pixels = math.ceil(width / across) * across * math.ceil(height / down) * down
    lengths = tags.get(tiff.TILE_LENGTHS, tags.get(tiff.STRIP_LENGTHS, np.empty(0)))
    if len(lengths) > OPENCV_MAX_SIDE:
        _check_sides("TIFF", width, height)
        raise TooLarge(f"the TIFF image has over {OPENCV_MAX_SIDE:,} strips or tiles, the limit")
    read = int(np.minimum(lengths.astype(np.uint64), len(data)).sum())
    if read > 16 * max(len(data), width * height):
        raise TooLarge("the TIFF image's strips overlap over 16 times, the limit. Save it again.")
    return Header("TIFF", width, height, effort=max(pixels, read // 8) + TIFF_STRIP * len(lengths))


def _avif_or_heif(data: bytes) -> Header:
    if data[8:12] not in HEIF_BRANDS:
        try:
            return _with_pillow(AvifImageFile, data)
        except Exception:
            # libavif takes a side over its limit for damage. The `ispe` box has the size.
            if size := re.search(rb"ispe\0{4}(.{8})", data[:4096], re.DOTALL):
                width, height = struct.unpack(">II", size[1])
                _check_sides("AVIF", width, height)
            if data[8:12] in AVIF_BRANDS:
                raise
    return _with_pillow(HeifImageFile, data)


def _jpeg2000(data: bytes) -> Header:
    header = _with_pillow(Jpeg2KImageFile, data)
    width, height = header.width, header.height
    across, down = struct.unpack_from(">II", data, data.index(JPEG2000_CODESTREAM) + 24)
    tiles = math.ceil(width / across) * math.ceil(height / down)
    effort = JPEG2000_PIXEL * width * height + JPEG2000_TILE * tiles
    return Header(header.format, width, height, effort)


def _with_pillow(plugin: type[ImageFile], data: bytes) -> Header:
    with plugin(_HeaderFile(data)) as image:
        width, height = image.size
    return Header(str(plugin.format), width, height, effort=width * height)


class _HeaderFile(io.BytesIO):
    _reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads += 1
        if self._reads > MAX_HEADER_READS:
            raise TooLarge(
                f"the image's header has over {MAX_HEADER_READS:,} fields or letters of comments, "
                "the limit. Save it again."
            )
        return super().read(size)


def _check_sides(format: str, width: int, height: int) -> None:
    limit = MAX_SIDES.get(format, OPENCV_MAX_SIDE)
    if max(width, height) > limit:
        raise TooLarge(
            f"the image is {width} x {height} pixels; the limit for {format} is {limit:,} a side"
        )


def _too_many(format: str, parts: str) -> TooLarge:
    return TooLarge(f"the {format} image has over {MAX_PARTS:,} {parts}, the limit. Save it again.")


def _unsupported() -> Unsupported:
    return Unsupported(
        "not an image in a supported format (8-bit JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF, "
        "JPEG 2000 or PPM), or its header is damaged or cut short"
    )
