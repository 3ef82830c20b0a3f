import numpy as np

from tests.service.video.cameras.support import clip


def test_long_doubles_are_right_after_h265_is_encoded():
    clip(2, 2, 2, 2, codec="hevc", keyframe_every=20)
    assert np.longdouble(1) / np.longdouble(4) == 0.25
