"""A file's stretches on NVDEC, against one pass of FFmpeg on the CPU."""

import os

import av
import numpy as np
import pytest

from tests.service.video.cameras.support import pipeline_of, write_wide_model
from tests.service.video.clips import sliding, write_clip
from tests.service.video.stretched import SOUND, Fingerprints, compare, overwrite, read, write
from yoloserve.service import Detector
from yoloserve.service.video import tracking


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


@pytest.mark.parametrize(("codec", "params"), [("h264", {}), ("h264", {"cabac": 0}), ("hevc", {})])
def test_all_damage_that_one_pass_reports_is_reported(pipeline, tmp_path, codec, params):
    random, path, reported, missed = np.random.default_rng(0), tmp_path / "b.mp4", 0, []
    sound = write(path, codec, 9, (640, 360), crf=12, keyint=4, **params).read_bytes()
    with av.open(str(path)) as container:  # damage in the first frame does not count
        start, end = list(container.demux())[1].pos, sound.rindex(b"moov")
    for trial in range(120 if codec == "hevc" else 45):  # FFmpeg reports little of H.265's
        length, place = (1, 16, 400)[trial % 3], random.integers(start, end - 404)
        path.write_bytes(sound[:place] + random.bytes(length) + sound[place + length :])
        if isinstance(read(Fingerprints(pipeline), path, in_one_pass=True)[-1], str):
            reported += 1
            if not isinstance(read(Fingerprints(pipeline), path)[-1], str):
                missed.append((length, int(place)))
    print(f"{codec} {params}: FFmpeg reported {reported}, of which we missed {missed}")
    assert reported or codec == "hevc"
    assert not missed


def test_a_turned_file_gives_the_same_boxes_from_both_decoders(
    model, tmp_path, caplog, monkeypatch
):
    def prepare(stream):
        stream.set_display_rotation(-90)
        stream.codec_context.gop_size = 48

    stored = [np.rot90(picture) for picture in sliding(300, scale=2)]
    path = write_clip(tmp_path / "a.mp4", stored, prepare=prepare)
    with Detector(model) as detector:
        on_gpu = list(detector.track(path, lines={"door": (192, 0, 192, 256)}))
        monkeypatch.delattr(tracking, "ParallelReader")
        monkeypatch.setattr(os.path, "isfile", lambda _: False)  # as a pipe, which the CPU decodes
        on_cpu = list(detector.track(path, lines={"door": (192, 0, 192, 256)}))
    assert on_gpu[-1].counts == on_cpu[-1].counts == {"door": {"in": 0, "out": 1}}
    for one, other in zip(on_gpu, on_cpu, strict=True):
        assert one.boxes == pytest.approx(other.boxes, abs=0.5)  # batches of other sizes round so
    assert "the CPU decodes" not in caplog.text.replace("the CPU decodes all images", "")
