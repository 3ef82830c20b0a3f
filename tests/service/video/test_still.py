"""The network is spared the frames in which nothing has changed, and no others."""

from contextlib import closing

import cv2
import numpy as np
import pytest

from tests.support.models import blob_picture
from tests.support.server import wait_until
from yoloserve.service.query import Query
from yoloserve.service.video.regions import parse_regions
from yoloserve.service.video.scene import Scene
from yoloserve.service.video.sources import open_source
from yoloserve.service.video.tracking import Tracking

from .cameras.support import mjpeg_camera, pipeline_of, watching, write_wide_model
from .clips import write_clip


class Spy:
    """A real pipeline, which keeps the pictures that it is given."""

    def __init__(self, pipeline):
        self.model, self.device, self.seen = pipeline.model, pipeline.device, []
        self._pipeline = pipeline

    def submit(self, picture, query, request):
        self.seen.append(picture)
        return self._pipeline.submit(picture, query, request)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with pipeline_of(write_wide_model(tmp_path_factory.mktemp("wide"))) as opened:
        yield opened


def run(pipeline, source, masks=None, **query):
    """The pictures that the network saw, and the results."""
    spy, regions = Spy(pipeline), parse_regions(None, None, masks, None, "centre")
    scene = Scene(pipeline.model.labels, Query(**query), regions)
    source = (
        list(zip(np.arange(999) / 10, source, strict=False)) if type(source) is list else source
    )
    return spy.seen, [result for _, result in Tracking(spy, source, scene).run()]


def with_square(x, side=4, level=60, size=(128, 192)):
    picture = np.full((*size, 3), 40, np.uint8)
    picture[41 : 41 + side, x : x + side] += level
    return picture


def test_a_noisy_still_scene_with_keyframes_is_seldom_detected_on(pipeline, tmp_path):
    def as_a_camera(stream):
        stream.codec_context.options = {"preset": "veryfast", "crf": "28", "g": "10", "bf": "0"}

    random = np.random.default_rng(0)
    texture = cv2.resize(random.integers(10, 70, (32, 48, 3), np.uint8), (192, 128))
    scene = np.maximum(blob_picture((0, 2, 1)), texture)
    noisy = np.clip(scene + random.normal(0, 4, (100, 128, 192, 1)), 0, 255).astype(np.uint8)
    with closing(open_source(write_clip(tmp_path / "a.mp4", noisy, prepare=as_a_camera))) as video:
        seen, results = run(pipeline, video)
    assert 5 <= len(seen) <= 10
    assert [[one.track_id for one in result.detections] for result in results[2:]] == [[1]] * 98


@pytest.mark.parametrize(("side", "level"), [(3, 100), (8, 20), (32, 12)])
def test_something_small_or_faint_is_seen_in_the_frame_that_it_comes_in(pipeline, side, level):
    pictures = [with_square(0, level=0)] * 5 + [with_square(50, side, level)] * 5
    seen, _ = run(pipeline, pictures)
    assert np.array_equal(seen, [pictures[0], pictures[5]])


def test_a_slow_change_adds_up(pipeline):
    seen, _ = run(pipeline, [with_square(48, 8, level) for level in range(15)])
    assert len(seen) == 2


def test_tiles_make_smaller_things_count(pipeline):
    pictures = [with_square(50, 3, level, (1024, 1536)) for level in (0, 100)]
    assert len(run(pipeline, pictures)[0]) == 1  # it is a third of one of the network's pixels
    assert len(run(pipeline, pictures, tile=256)[0]) == 2


def test_what_moves_in_a_mask_does_not_count_until_it_comes_out(pipeline):
    pictures = [with_square(x, 8) for x in range(10, 101, 10)]
    seen, _ = run(pipeline, pictures, masks={"screen": [0, 0, 99, 0, 99, 100, 0, 100]})
    assert np.array_equal(seen, [pictures[0], pictures[-1]])


def test_a_still_camera_counts_on_and_a_new_model_gets_its_next_frame(pipeline, monkeypatch):
    monkeypatch.setattr("yoloserve.service.video.submitter.REFRESH_SECONDS", 1000)
    served = [Spy(pipeline)]
    with (
        mjpeg_camera(blob_picture((0, 2, 1)), fps=50) as source,
        watching(source.url, lambda name: served[-1]) as camera,
    ):
        wait_until(lambda: camera.status.frames > 20)
        served.append(Spy(pipeline))
        wait_until(lambda: served[1].seen)
    assert len(served[0].seen) == 1
    assert [one.track_id for one in camera.results[-1].detections] == [1]
