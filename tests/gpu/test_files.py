"""A file's stretches on NVDEC, against one pass of FFmpeg on the CPU."""

import numpy as np
import pytest

from tests.service.video.cameras.support import pipeline_of, write_wide_model
from tests.service.video.clips import sliding, write_clip
from tests.service.video.stretched import SOUND, compare, overwrite, write
from yoloserve.service import Detector


@pytest.fixture(scope="module")
def model(gpu, tmp_path_factory):
    return write_wide_model(tmp_path_factory.mktemp("wide"))


@pytest.fixture(scope="module")
def pipeline(model):
    with pipeline_of(model, "auto") as opened:
        yield opened


@pytest.mark.parametrize("case", SOUND)
def test_every_frame_has_the_pixels_of_one_pass(pipeline, tmp_path, case):
    suffix, make, on_gpu = SOUND[case]
    _, record = compare(pipeline, make(tmp_path / f"a.{suffix}"))
    assert on_gpu <= sum(record.on_gpu) <= on_gpu * 1.1, record.fallbacks.so_far()
    assert not on_gpu or not record.fallbacks.so_far()


@pytest.mark.parametrize("packet", [100, 101])
def test_damage_inside_a_frame_is_reported(pipeline, tmp_path, packet):
    path = overwrite(write(tmp_path / "a.mp4"), packet, b"\xff\x01" * 200)
    assert "is damaged" in compare(pipeline, path, packet)[0][-1]


def test_a_turned_file_gives_the_same_boxes_from_both_decoders(model, tmp_path, caplog):
    def prepare(stream):
        stream.set_display_rotation(-90)
        stream.codec_context.gop_size = 48

    stored = [np.rot90(picture) for picture in sliding(300, scale=2)]
    path = write_clip(tmp_path / "a.mp4", stored, prepare=prepare)
    with Detector(model) as detector:
        on_gpu, on_cpu = (
            list(detector.track(path, lines={"door": (192, 0, 192, 256)}, pictures=wanted))
            for wanted in (False, True)
        )
    assert on_gpu[-1].counts == on_cpu[-1].counts == {"door": {"in": 0, "out": 1}}
    for one, other in zip(on_gpu, on_cpu, strict=True):
        assert one.boxes == pytest.approx(other.boxes, abs=0.5)  # batches of other sizes round so
    assert "the CPU decodes" not in caplog.text.replace("the CPU decodes all images", "")
