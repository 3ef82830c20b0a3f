import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from tests.support.models import blob_picture, encode, with_scans
from yoloserve.service.errors import TooLarge
from yoloserve.service.imaging.decode import open_image
from yoloserve.service.imaging.jpeg import count_scans, read_baseline, read_progressive
from yoloserve.service.imaging.tiff import exif_orientation
from yoloserve.service.pipeline.gpu.records import Layout

PICTURE = blob_picture((0, 1, 1))
PLAIN = encode(PICTURE, ".jpg")


def saved(picture, **options):
    file = io.BytesIO()
    picture.save(file, "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("tail", [b"", bytes(7), b"\r\n", b"\xff" * 3, b"maker's data" * 9000])
def test_bytes_after_the_end_leave_a_jpeg_fit_for_the_gpu(tail):
    jpeg = read_baseline(PLAIN + tail)
    assert (jpeg.width, jpeg.height, jpeg.length) == (192, 128, len(PLAIN))


def test_a_cut_jpeg_is_not_though_its_thumbnail_has_an_end():
    thumbnail = b"\xff\xe2" + (len(PLAIN) + 2).to_bytes(2) + PLAIN
    whole = PLAIN[:2] + thumbnail + PLAIN[2:]
    assert read_baseline(whole).length == len(whole)
    assert read_baseline(whole[:-20]) is None


def test_kinds_that_the_hardware_would_misread_are_left_to_the_cpu():
    picture = Image.fromarray(PICTURE)
    assert read_baseline(saved(picture.convert("L"))).width == 192
    assert read_baseline(saved(picture, progressive=True)) is None
    assert read_baseline(saved(picture, keep_rgb=True)) is None
    assert read_baseline(saved(picture.convert("CMYK"))) is None
    assert read_baseline(encode(PICTURE)) is None


@given(st.integers(0, 640), st.binary(max_size=4), st.integers(0, len(PLAIN)))
def test_damage_raises_nothing_but_a_limit(place, junk, length):
    data = (PLAIN[:place] + junk + PLAIN[place + len(junk) :])[:length]
    if jpeg := read_baseline(data):
        assert data[: jpeg.length].endswith(b"\xff\xd9")
        assert min(jpeg.width, jpeg.height) > 0
    with suppress(TooLarge):
        assert count_scans(data) <= 2


def test_scans_are_counted_up_to_the_limit_and_in_the_first_picture_alone():
    assert count_scans(PLAIN) == 1
    assert count_scans(with_scans(PICTURE, 10) + b"\xff\xda\0\2" * 500) == 10
    assert open_image(with_scans(PICTURE, 100)).decode().shape == PICTURE.shape
    with pytest.raises(TooLarge, match="over 100 scans"):
        open_image(with_scans(PICTURE, 101))


def test_a_file_of_endless_empty_segments_is_refused():
    with pytest.raises(TooLarge, match="10000 segments"):
        open_image(PLAIN[:2] + b"\xff\xfe\0\2" * 100_000 + PLAIN[2:])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_gpu_pictures_strides_turn_as_pillow_does(orientation):
    stored = np.random.default_rng(0).integers(0, 255, (4, 6, 3), np.uint8)
    image = Image.fromarray(stored)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    jpeg = read_baseline(saved(image, exif=image.getexif()))
    layout = Layout.dense(6, 4, channels=3).upright(exif_orientation(jpeg.exif))
    shape, strides = (layout.height, layout.width, 3), (layout.row_step, layout.pixel_step, 1)
    seen = np.ndarray(shape, np.uint8, stored, layout.start, strides)
    np.testing.assert_array_equal(seen, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("marker", [b"\xc0", b"\xc4", b"\xdb"])
def test_a_segment_with_room_for_a_second_frame_is_not_for_the_gpu(marker):
    start = PLAIN.index(b"\xff" + marker) + 2
    length, hidden = int.from_bytes(PLAIN[start : start + 2]), b"\xff\xc0" + bytes(17)
    content = PLAIN[start + 2 : start + length] + hidden
    longer = PLAIN[:start] + (len(content) + 2).to_bytes(2) + content + PLAIN[start + length :]
    assert read_baseline(PLAIN) and read_baseline(longer) is None


def test_a_gpu_gets_a_progressive_file_only_with_all_its_scans_and_one_frame():
    whole = saved(Image.fromarray(PICTURE), progressive=True)
    jpeg = read_progressive(whole + b"more")
    assert (jpeg.length, jpeg.height, jpeg.width) == (len(whole), *PICTURE.shape[:2])
    assert read_progressive(PLAIN) is None
    last_scan, frame = whole.rindex(b"\xff\xda"), whole.index(b"\xff\xc2")
    assert not any(read_progressive(whole[:end]) for end in range(len(whole)))
    assert not any(read_progressive(whole[:end] + b"\xff\xd9") for end in range(last_scan + 9))
    second_frame = whole[frame : frame + 19]
    assert read_progressive(whole[:last_scan] + second_frame + whole[last_scan:]) is None
