import av
import numpy as np
import pytest

from tests.support.models import blob_picture
from yoloserve.service.video.pictures import PictureMaker

from .clips import write_clip

PICTURE = blob_picture((0, 0, 0, 0.8), (1, 5, 0, 0.8), (2, 1, 3, 0.8)) + 20


def assert_shows(path, expected, make=None):
    with av.open(str(path)) as container:
        picture = (make or PictureMaker())(next(container.decode(video=0)))
    assert picture.shape == expected.shape
    assert np.abs(picture.astype(int) - expected)[16::32, 16::32].max() <= 4


def test_each_colour_matrix_and_range_gives_the_same_colours(tmp_path):
    make, stored = PictureMaker(), set()
    for matrix, levels in ((1, 1), (1, 2), (6, 1), (6, 2)):

        def tag(stream, matrix=matrix, levels=levels):
            stream.codec_context.colorspace, stream.codec_context.color_range = matrix, levels

        path = write_clip(tmp_path / "clip.mp4", [PICTURE], prepare=tag)
        assert_shows(path, PICTURE, make)
        with av.open(str(path)) as container:
            stored.add(next(container.decode(video=0)).to_ndarray()[16, 16])
    assert len(stored) == 4


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_frame_is_turned_upright(tmp_path, turns, mirrored):
    def tag(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    shown = np.rot90(PICTURE, turns)[:, :: -1 if mirrored else 1]
    assert_shows(write_clip(tmp_path / "clip.mp4", [PICTURE], prepare=tag), shown)
