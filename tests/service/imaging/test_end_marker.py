"""A JPEG that lacks only its end marker is read. One that lacks picture data is refused."""

from itertools import product

import cv2
import numpy as np
import pytest

from yoloserve.service.cli.bench import SAMPLE
from yoloserve.service.errors import RequestError
from yoloserve.service.imaging.decode import open_image
from yoloserve.service.imaging.jpeg import read_baseline

NOISE = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
PROGRESSIVE, RESTARTS = [cv2.IMWRITE_JPEG_PROGRESSIVE, 1], [cv2.IMWRITE_JPEG_RST_INTERVAL, 2]


@pytest.fixture(
    params=[(NOISE, []), (NOISE[..., 0], []), (NOISE, PROGRESSIVE), (NOISE, RESTARTS)],
    ids=["baseline", "grey", "progressive", "restarts"],
)
def whole(request):
    picture, options = request.param
    return cv2.imencode(".jpg", picture, options)[1].tobytes()


def decode(data):
    return open_image(data).decode()


def test_anything_may_stand_in_the_markers_place(whole):
    for tail in [b"", b"\xff", b"\0\0", b"SEFT", bytes(500), b"maker\xff\xc4\0\5abc", whole]:
        np.testing.assert_array_equal(decode(whole[:-2] + tail), decode(whole))


def test_a_file_that_is_cut_anywhere_else_is_refused(whole):
    markers = [at for at in range(2, len(whole) - 4) if whole[at] == 0xFF and whole[at + 1]]
    near_the_end = range(len(whole) - 40, len(whole) - 3)
    for length in {*markers, *range(3, len(whole) - 40, 37), *near_the_end}:
        with pytest.raises(RequestError, match="cut short"):
            decode(whole[:length])


def test_real_files_of_each_kind(shared):
    for name in ["jpeg_arithmetic", "jpeg_non_interleaved", "jpeg_camera_thumbnail", "exif_6"]:
        data = (shared / f"data/images/{name}.jpg").read_bytes()
        np.testing.assert_array_equal(decode(data[: data.rindex(b"\xff\xd9")]), decode(data))


END = b"\xff\xd9"
OTHER = cv2.imencode(".jpg", NOISE[::-1])[1].tobytes()
AFTER_A_CUT = {
    "the end marker": END,
    "zeros": bytes(20_000),
    "zeros and the end marker": bytes(20_000) + END,
    "another picture": OTHER,
    "random bytes": np.random.default_rng(1).bytes(20_000),
    "a web page": b"<html>502 Bad Gateway; try again</html>\r\n" * 500,
}


@pytest.mark.parametrize("tail", AFTER_A_CUT)
def test_a_cut_file_is_refused_whatever_follows(whole, tail):
    for length in range(700, len(whole) - 130, 53):  # up to the last two blocks of 8 x 8 pixels
        if b"\xff" in whole[length - 1 : length + 1]:
            continue  # between two scans, an end marker makes a valid progressive file
        with pytest.raises(RequestError, match="cut short"):
            decode(whole[:length] + AFTER_A_CUT[tail])


@pytest.mark.parametrize("tail", [tail for tail in AFTER_A_CUT if tail != "the end marker"])
def test_a_cut_file_is_kept_from_the_gpu_whatever_follows(tail):
    assert read_baseline(OTHER[:1500] + AFTER_A_CUT[tail]) is None


@pytest.mark.parametrize("tail", AFTER_A_CUT)
def test_a_whole_file_is_read_whatever_follows(whole, tail):
    expected = cv2.imdecode(np.frombuffer(whole, np.uint8), cv2.IMREAD_COLOR_RGB)
    for data in (whole, whole[:-2]):
        np.testing.assert_array_equal(decode(data + AFTER_A_CUT[tail]), expected)
    assert read_baseline(OTHER + AFTER_A_CUT[tail]).length >= len(OTHER)


def test_a_whole_file_is_read_without_a_word(whole, capfd):
    decode(whole)
    assert capfd.readouterr().err == ""


def test_a_flat_picture_whose_own_data_are_zeros_is_read():
    ends_in_zeros = 0
    for level, width, channels in product(range(0, 256, 16), range(200, 232, 8), (1, 3)):
        flat = np.full((136, width, channels), level, np.uint8)
        data = cv2.imencode(".jpg", flat, [cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1].tobytes()
        ends_in_zeros += data.endswith(bytes(32) + END)
        assert (decode(data) == level).all()
    assert ends_in_zeros


def test_a_progressive_photo_with_restarts_is_refused_though_its_last_scan_holds_little():
    photo = cv2.imread(str(SAMPLE))[::2, ::2]
    data = cv2.imencode(".jpg", photo, [*PROGRESSIVE, *RESTARTS])[1].tobytes()
    for length in range(data.rindex(b"\xff\xda") + 20, len(data) - 500, 499):
        with pytest.raises(RequestError, match="cut short"):
            decode(data[:length] + END)


def test_a_sequential_scan_may_misstate_its_coefficients():
    """Some cameras write zeros there, and decoders pay no heed."""
    header_end = OTHER.index(b"\xff\xda") + 14
    data = OTHER[: header_end - 3] + bytes(3) + OTHER[header_end:]
    np.testing.assert_array_equal(decode(data), decode(OTHER))
