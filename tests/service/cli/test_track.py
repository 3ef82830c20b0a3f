import json

import av
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.service.video.cameras.support import write_wide_model
from tests.service.video.clips import noisy, sliding, write_clip
from tools.screenshot import CHROMIUM, chromium
from yoloserve.service import Detector
from yoloserve.service.cli import app
from yoloserve.service.errors import RequestError

DOOR, YARD = "door=96,0,96,128", "yard=128,0,192,0,192,128,128,128"


@pytest.fixture
def model(tmp_path):
    return write_wide_model(tmp_path)


@pytest.fixture
def track(model):
    def run(*arguments):
        options = ["--model", str(model), "--backend", "cpu"]
        return CliRunner().invoke(app, ["track", *map(str, arguments), *options])

    return run


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "clip.mp4", sliding(24))


def frames_of(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def test_it_ends_with_counts_by_line_zone_and_class(track, tmp_path):
    both = [red | green[::-1, ::-1] for red, green in zip(sliding(24), sliding(24, 1), strict=True)]
    result = track(write_clip(tmp_path / "a.mp4", both), "--line", DOOR, "--zone", YARD)
    rows = [" ".join(line.split()) for line in result.stdout.splitlines() if line]
    assert sorted(rows[:3]) == ["class tracks", "green 1", "red 1"]
    assert rows[3:] == [
        "line class in out",
        "door green 1 0",
        "door red 0 1",
        "door (all) 1 1",
        "zone class in out inside",
        "yard green 1 1 0",
        "yard red 1 0 1",
        "yard (all) 2 1 1",
    ]


def test_json_is_only_the_frames_and_mot_has_the_tracks(track, clip, model, tmp_path):
    result = track(clip, "--line", DOOR, "--json", "--save-mot", tmp_path / "new" / "mot.txt")
    with Detector(model, backend="cpu") as detector:
        expected = [frame.to_json() for frame in detector.track(clip, lines=DOOR)]
    assert [json.loads(line) for line in result.stdout.splitlines()] == expected
    rows = np.loadtxt(tmp_path / "new" / "mot.txt", delimiter=",")
    assert rows.shape == (22, 10)
    assert rows[-1] == pytest.approx([24, 1, 128, 32, 64, 32, 0.99, -1, -1, -1], abs=0.02)


@pytest.mark.parametrize("suffix", ["mp4", "MKV", "webm"])
def test_the_saved_video_keeps_the_times(track, tmp_path, suffix):
    times = [n / 30 for n in range(30)] + [1 + n / 5 for n in range(10)]
    saved = tmp_path / f"out.{suffix}"
    assert track(write_clip(tmp_path / "a.mp4", sliding(40), times), "--save", saved).exit_code == 0
    assert [frame.time for frame in frames_of(saved)] == pytest.approx(times, abs=0.002)
    with av.open(str(saved)) as container:
        assert container.duration / av.time_base == pytest.approx(3, abs=0.01)


def test_the_saved_video_is_upright_drawn_on_and_fit_for_a_browser(track, tmp_path):
    def sideways(stream):
        stream.codec_context.pix_fmt = "yuv444p"  # allows an odd size
        stream.set_display_rotation(-90)

    stored = [np.rot90(picture[:-1, :-1]) for picture in sliding(24, scale=3)]
    source = write_clip(tmp_path / "a.mp4", stored, prepare=sideways)
    track(source, "--line", "door=288,0,288,384", "--save", tmp_path / "out.mp4")
    last = frames_of(tmp_path / "out.mp4")[-1]
    assert (last.width, last.height, last.rotation, last.format.name) == (576, 384, 0, "yuv420p")
    picture = last.to_ndarray(format="rgb24")
    assert picture[170, 550] == pytest.approx([255, 0, 0], abs=8)
    assert picture[350, 288].max() > 150 < picture[144, 330].max()  # the line, and the trail
    data = (tmp_path / "out.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"avc1", 40) < data.index(b"mdat")


@pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
def test_a_browser_plays_the_saved_video(track, clip, tmp_path):
    track(clip, "--save", tmp_path / "out.mp4")
    (tmp_path / "page.html").write_text("<video src=out.mp4 muted></video>")
    play = """async video => {
        await video.play();
        await new Promise(done => video.requestVideoFrameCallback(done));
        return [video.videoWidth, video.videoHeight, video.duration];
    }"""
    with chromium() as browser:
        page = browser.new_page()
        page.goto((tmp_path / "page.html").as_uri())
        assert page.locator("video").evaluate(play) == [192, 128, pytest.approx(2.4)]


def test_a_cut_file_keeps_what_was_found(track, tmp_path):
    source = write_clip(tmp_path / "a.mkv", noisy(20))
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    result = track(source, "--save", tmp_path / "out.mp4")
    assert f"cut short after frame {len(frames_of(tmp_path / 'out.mp4'))}," in str(result.exception)
    assert "(nothing)" in result.stdout


def test_a_target_that_cannot_be_made_is_named(track, clip, tmp_path):
    (tmp_path / "out.mp4").symlink_to(tmp_path / "absent" / "out.mp4")
    error = track(clip, "--save", tmp_path / "out.mp4").exception
    assert "out.mp4 is a link into" in str(error)


def test_a_mistake_loses_no_file(track, clip, tmp_path):
    before, earlier = clip.read_bytes(), tmp_path / "earlier.mp4"
    earlier.write_bytes(before)
    for arguments, cause in (
        ((clip, "--save", clip), "would overwrite"),
        ((clip, "--save-mot", clip), "would overwrite"),
        ((clip, "--save", earlier, "--save-mot", earlier), "its own file"),
        ((clip, "--save", tmp_path / "out.avi"), "end its name with .mp4"),
        ((clip, "--line", "1,2,3,4", "--save", earlier), "has no name"),
        ((clip, "--tile", 32, "--overlap", 0.9, "--save-mot", earlier), "tiles"),
        ((__file__, "--save", earlier), "not in a format"),
    ):
        error = track(*arguments, "--overwrite").exception
        assert isinstance(error, RequestError)
        assert cause in str(error)
    assert clip.read_bytes() == earlier.read_bytes() == before


def test_feet_classes_and_masks(track, tmp_path):
    pictures = [red | green[::-1] for red, green in zip(sliding(24), sliding(24, 1), strict=True)]
    clip, saved = write_clip(tmp_path / "a.mp4", pictures), tmp_path / "out.mp4"
    strip, lower = "0,58,192,58,192,70,0,70", "a=0,66,192,66,192,128,0,128"
    zones = ["--zone", f"floor={strip}", "--zone", f"greens={strip}:classes=green"]
    for option, is_black in (("--mask", False), ("--privacy-mask", True)):
        result = track(clip, *zones, "--anchor", "feet", option, lower, "--json", "--save", saved)
        last = json.loads(result.stdout.splitlines()[-1])
        assert [one["label"] for one in last["detections"]] == ["red"]
        assert last["counts_by_class"] == {"floor": {"red": {"inside": 1}}, "greens": {}}
        green = frames_of(saved)[-1].to_ndarray(format="bgr24")[88, 176]
        assert (green.max() < 30) == is_black
