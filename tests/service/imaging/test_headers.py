"""Odd and crafted files are read, refused with the limit's name, or sent to the slow queue."""

import io
import struct
import zlib
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.models import with_scans
from yoloserve.service.errors import RequestError, TooLarge
from yoloserve.service.imaging import png
from yoloserve.service.imaging.decode import open_image
from yoloserve.service.imaging.headers import read_header
from yoloserve.service.imaging.jpeg import SEARCH_BYTES
from yoloserve.service.pipeline.intake import LARGE, SMALL

RED = Image.new("RGB", (16, 12), "red")
KINDS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "AVIF", "JPEG2000", "BMP", "PPM")


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


FILES = {kind: saved(RED, kind) for kind in KINDS}
GIF_FRAME = FILES["GIF"].index(b",\0\0\0\0")


def inserted(kind, position, junk):
    return FILES[kind][:position] + junk + FILES[kind][position:]


def chunk(kind, content=b""):
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def grey_tiff(tags, content):
    """A tag's value is a number, or a count and an offset. The content starts at offset 8."""
    entries = b""
    for tag, value in sorted(({258: 8, 259: 8, 262: 1, 277: 1} | tags).items()):
        count, field = value if isinstance(value, tuple) else (1, value)
        entries += struct.pack("<HHII", tag, 4, count, field)
    directory = struct.pack("<H", len(entries) // 12) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(content)) + content + directory


def tiff_of_shared_strips(count, strip):
    tags = {256: 1, 257: count, 278: 1, 273: (count, 8), 279: (count, 8 + 4 * count)}
    offsets, lengths = struct.pack("<I", 8 + 8 * count), struct.pack("<I", len(strip))
    return grey_tiff(tags, offsets * count + lengths * count + strip)


@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize(
    ("kind", "limit"),
    [("PNG", 1_000_000), ("TIFF", 1 << 20), ("BMP", 1 << 20), ("PPM", 1 << 20), ("AVIF", 32768)],
)
def test_a_side_is_read_up_to_its_limit_which_is_then_named(kind, limit, tall):
    def strip(length):
        return saved(Image.new("L", (2, length) if tall else (length, 2)), kind)

    assert max(open_image(strip(limit)).decode().shape) == limit
    with pytest.raises(TooLarge, match=f"limit for {kind} is {limit:,} a side"):
        open_image(strip(limit + 1))


def test_a_jpegs_side_has_a_limit_below_what_its_header_holds():
    longest = saved(Image.new("L", (65500, 2)), "JPEG")
    assert open_image(longest).decode().shape == (2, 65500, 3)
    with pytest.raises(TooLarge, match="65,500 a side"):
        open_image(longest.replace(b"\0\2" + (65500).to_bytes(2), b"\0\2\xff\xff", 1))


def test_files_of_countless_parts_are_refused():
    extended = saved(RED, "WEBP", xmp=b"text")
    for data, cause in [
        (inserted("PNG", 33, chunk(b"abCd") * 100_000), "100,000 chunks"),
        (inserted("PNG", -12, chunk(b"IDAT") * 100_000), "100,000 chunks"),
        (extended + b"abcd\0\0\0\0" * 100_000, "100,000 chunks"),
        (inserted("GIF", GIF_FRAME, b"!\xfe" + b"\1a" * 100_000 + b"\0"), "100,000 blocks"),
        (inserted("PPM", 3, b"#" * 10_000 + b"\n"), "10,000 fields"),
        (inserted("JPEG2000", 32, b"\0\0\0\x08free" * 10_000), "10,000 fields"),
        (grey_tiff(dict.fromkeys(range(1000, 6000), 1), b""), "4,096 tags"),
        (tiff_of_shared_strips(100, bytes(100_000)), "overlap over 16 times"),
    ]:
        with pytest.raises(TooLarge, match=cause):
            open_image(data)


def test_a_photo_with_many_scans_leaves_the_small_queue_and_a_progressive_frame_stays():
    assert open_image(with_scans(np.zeros((428, 640, 3), np.uint8), 99)).effort > SMALL
    for mode in ("RGB", "CMYK"):
        frame = saved(Image.new(mode, (1920, 1080)), "JPEG", progressive=True)
        assert open_image(frame).effort <= SMALL


def test_files_that_are_slow_for_their_size_are_weighed():
    tile = zlib.compress(bytes(100))
    for data in [
        grey_tiff({256: 16, 257: 16, 322: 8192, 323: 8192, 324: 8, 325: len(tile)}, tile),
        tiff_of_shared_strips(200_000, zlib.compress(b"\0")),
        saved(Image.new("L", (130, 130)), "JPEG2000", tile_size=(1, 1), num_resolutions=1),
    ]:
        assert open_image(data).effort > LARGE
    assert open_image(FILES["JPEG"] + bytes(32 << 20)).effort > SMALL
    photo = Image.effect_noise((400, 300), 99).convert("RGB")
    assert all(open_image(saved(photo, kind)).effort < SMALL for kind in KINDS)


@pytest.mark.parametrize("surplus", [0, 1, 50 << 20])
def test_a_pngs_surplus_data_does_not_reach_the_decoder(monkeypatch, surplus):
    rows = b"".join(b"\0" + row.tobytes() for row in np.asarray(RED))
    stream = zlib.compress(rows + bytes(surplus), 1)
    data = FILES["PNG"][:33] + chunk(b"IDAT", stream[:9]) + chunk(b"IDAT", stream[9:])
    given, imdecode = [], cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda *call: given.append(call[0]) or imdecode(*call))
    np.testing.assert_array_equal(open_image(data + chunk(b"IEND")).decode(), RED)
    seen = b"".join(part[8:-4] for kind, part in png.chunks(bytes(given[0])) if kind == b"IDAT")
    assert len(rows) <= len(zlib.decompress(seen)) < len(rows) + 100


@pytest.mark.parametrize(("bits", "colour_type"), [(1, 0), (4, 0), (8, 4), (16, 2), (16, 6)])
@pytest.mark.parametrize(("width", "height"), [(1, 1), (1, 99), (5, 99), (99, 1), (600, 501)])
def test_no_row_of_an_interlaced_png_passes_for_surplus(bits, colour_type, width, height):
    passes = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
    rows = b""
    for left, top, across, down in [*passes, (0, 1, 1, 2)]:
        if count := len(range(left, width, across)) * png.CHANNELS[colour_type]:
            rows += (b"\0" + b"\xff" * -(-count * bits // 8)) * len(range(top, height, down))
    header = chunk(b"IHDR", struct.pack(">2I5B", width, height, bits, colour_type, 0, 0, 1))
    data = png.SIGNATURE + header + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND")
    assert (open_image(data).decode() == np.full((height, width, 3), 255)).all()


def test_a_pngs_compressed_metadata_does_not_reach_the_decoder():
    bomb = b"a\0\0" + zlib.compress(bytes(2 << 20))
    data = inserted("PNG", 33, chunk(b"iCCP", bomb) + chunk(b"zTXt", bomb))
    data = data[:-12] + chunk(b"iTXt", bomb) + data[-12:]
    assert b"".join(read_header(data).pieces) == FILES["PNG"]
    np.testing.assert_array_equal(open_image(data).decode(), RED)


@pytest.mark.parametrize("padding", [b"\xff", b"\0"])
@pytest.mark.parametrize("length", range(SEARCH_BYTES - 2, SEARCH_BYTES + 2))
def test_padding_between_a_jpegs_segments_is_skipped(padding, length):
    data = inserted("JPEG", FILES["JPEG"].index(b"\xff\xc0"), padding * length)
    np.testing.assert_array_equal(open_image(data).decode(), open_image(FILES["JPEG"]).decode())


def test_a_gifs_first_frame_may_be_transparent_and_reach_past_its_screen():
    control = b"!\xf9\4\x09\0\0\1\0"  # colour 1 is transparent, and the frame is to be disposed of
    data = bytearray(inserted("GIF", GIF_FRAME, control))
    data[GIF_FRAME + len(control) + 1] = 5  # the frame's left edge
    image = open_image(bytes(data))
    assert (image.width, image.height) == (21, 12)
    np.testing.assert_array_equal(image.decode(), Image.open(io.BytesIO(data)).convert("RGB"))


def test_a_bigtiff_and_a_webp_that_xmp_turns():
    np.testing.assert_array_equal(open_image(saved(RED, "TIFF", big_tiff=True)).decode(), RED)
    turned = saved(RED, "WEBP", xmp=b'<x tiff:Orientation="6"/>')
    assert open_image(turned).decode().shape == (16, 12, 3)


@pytest.mark.parametrize("kind", KINDS)
@given(place=st.integers(0, 200), junk=st.binary(max_size=4), length=st.integers(1, 1000))
def test_a_damaged_file_is_the_clients_error_or_has_its_headers_size(kind, place, junk, length):
    data = (FILES[kind][:place] + junk + FILES[kind][place + len(junk) :])[:length]
    with suppress(RequestError):
        image = open_image(data, max_pixels=1_000_000)
        assert image.decode().size == 3 * image.width * image.height
