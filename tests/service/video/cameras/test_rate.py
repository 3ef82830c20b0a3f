from itertools import accumulate

import numpy as np
import pytest

from tests.support.models import blob_picture
from tests.support.server import wait_until
from yoloserve.service.errors import BadOption
from yoloserve.service.server.cameras.metrics import camera_families
from yoloserve.service.video.cameras import rate
from yoloserve.service.video.cameras.frame import Frame
from yoloserve.service.video.cameras.rate import RateCheck, RateLimit

from .support import LINE, config_of, mjpeg_camera


@pytest.mark.parametrize(
    ("sent", "fps", "kept"),
    [(25, 10, 10), (30, 7.5, 7.5), (10, 10, 10), (5, 10, 5), (25, None, 25)],
)
def test_fps_is_the_highest_rate(sent, fps, kept):
    arrivals = 1 + np.arange(60 * sent) / sent + np.random.default_rng(0).random(60 * sent) / 50
    limit = RateLimit(fps)
    admitted = [time for time in arrivals if limit.admits(Frame(None, time, None))]
    assert len(admitted) == pytest.approx(60 * kept, abs=1)
    assert np.diff(admitted).max() < 1 / kept + 0.06


@pytest.mark.parametrize("fps", ["0", "-1", "nan", "inf", "fast"])
def test_a_bad_fps_is_named(fps):
    with pytest.raises(BadOption, match="camera cam: fps"):
        config_of("rtsp://127.0.0.1/a", fps=fps)


def warnings_of(gaps, fps=None, drops=0):
    check = RateCheck(fps)
    return [check.warning_after(time, drops * n) for n, time in enumerate(accumulate(gaps))]


def test_too_few_frames_get_a_warning_with_their_cause():
    assert not any(warnings_of([0.5] * 40))
    assert not any(warnings_of([0.1] * 100 + [1.5] + [0.1] * 100))
    assert "1.0 a second" in warnings_of([1] * 8)[-1]
    assert "camera's own settings" in warnings_of([1] * 8, fps=10)[-1]
    assert "Raise its `fps`" in warnings_of([20] * 5, fps=0.05)[-1]
    assert "dropped" in warnings_of(([0.04] * 25 + [2]) * 3, drops=1)[-1]
    assert warnings_of([1] * 20 + [0.1] * 100)[-1] is None


@pytest.mark.parametrize("start", [[0.04] * 5 + [6], [0.04] * 25 + [2, 0.04, 2], [0.04] * 80 + [2]])
def test_a_stall_at_the_start_gets_none(start):
    assert not any(warnings_of(start + [0.04] * 300, drops=1))


def test_a_camera_keeps_to_its_fps_and_says_that_it_is_too_low(watch, monkeypatch, caplog):
    monkeypatch.setattr(rate, "START_SECONDS", 0)
    monkeypatch.setattr(rate, "WINDOW_SECONDS", 3)
    with mjpeg_camera(blob_picture((0, 1, 1))) as server:
        camera, uncounted = watch(server.url, fps="1", lines=LINE), watch(server.url, fps="1")
        wait_until(lambda: camera.status.warning and uncounted.status.frames > 2)
        status = camera.status
        assert (status.state, status.dropped) == ("live", 0)
        assert server.sent > 5 * status.frames
    assert caplog.text.count("camera cam gets too few frames") == 1
    families = camera_families({"slow": status, "uncounted": uncounted.status})
    (family,) = (one for one in families if one.name == "yoloserve_camera_too_few_frames")
    assert [sample.value for sample in family.samples] == [1, 0]
    assert status.not_live("down", "gone").warning is None
