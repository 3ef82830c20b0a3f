"""A JPEG that lacks only its end marker is read. One that lacks picture data is refused."""

import cv2
import numpy as np
import pytest

from yoloserve.service.errors import RequestError
from yoloserve.service.imaging.decode import open_image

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
