"""A video's frames, from `track`, `Detector.track` and `POST /track`."""

import json

import av
import pytest

from tests.promises.support import FRAME, assert_holds
from tests.service.video.cameras.support import write_wide_model
from tests.service.video.clips import write_clip
from tests.support.models import blob_picture
from tests.support.server import run
from yoloserve.service import Detector

LINE, ZONE = "door=96,128,96,0", "yard=96,0,192,0,192,128,96,128"
COUNTS = {"door": {"in": 1, "out": 0}, "yard": {"inside": 1}}
EVENTS = {("cross", "door", "in", 1, "red"), ("enter", "yard", "in", 1, "red")}
KEYS = ("kind", "name", "direction", "track_id", "label")


@pytest.fixture
def clip(tmp_path):
    pictures = [blob_picture((0, column, 1)) for column in (2, 3) for _ in range(10)]
    return write_clip(tmp_path / "clip.mp4", pictures)


def test_the_command(clip, tmp_path):
    saving = ["--save", tmp_path / "out.mp4", "--save-mot", tmp_path / "tracks.txt"]
    options = ["--model", write_wide_model(tmp_path), "--line", LINE, "--zone", ZONE, *saving]
    done = run("track", clip, *options, "--json")
    assert done.returncode == 0, done.stderr
    frames = list(map(json.loads, done.stdout.splitlines()))
    assert_holds(frames, [FRAME])
    assert_holds(frames[-1], {"frame": 20, "time": 1.9, "counts": COUNTS})
    assert frames[0]["detections"][0]["track_id"] is None
    assert {tuple(map(one.get, KEYS)) for frame in frames for one in frame["events"]} == EVENTS

    row = (tmp_path / "tracks.txt").read_text().splitlines()[-1].split(",")
    assert list(map(float, row)) == pytest.approx([20, 1, 64, 32, 96, 32, 1, -1, -1, -1], abs=0.1)
    with av.open(tmp_path / "out.mp4") as saved:
        assert len(list(saved.decode(video=0))) == 20


def test_the_library(clip, tmp_path):
    lines, zones = {"door": (96, 128, 96, 0)}, {"yard": (96, 0, 192, 0, 192, 128, 96, 128)}
    with Detector(write_wide_model(tmp_path), backend="cpu") as detector:
        for source in (clip, str(clip), clip.read_bytes()):
            frames = list(detector.track(source, lines=lines, zones=zones))
            last, events = frames[-1], [event for frame in frames for event in frame.events]
            assert (last.frame, last.time, last.counts) == (20, pytest.approx(1.9), COUNTS)
            assert last.detections[0].track_id == 1
            assert {tuple(getattr(event, key) for key in KEYS) for event in events} == EVENTS
        with pytest.raises(ValueError):
            list(detector.track(b"not a video"))
        with pytest.raises(OSError):
            list(detector.track(tmp_path / "absent.mp4"))


@pytest.mark.parametrize("body", ["content", "files"])
def test_the_route(server, clip, body):
    sent = {"content": clip.read_bytes(), "files": {"any": ("clip.mp4", clip.read_bytes())}}
    query = {"line": LINE, "zone": ZONE, "classes": "red", "unknown": 1}
    reply = server.client.post("/track", params=query, **{body: sent[body]})
    assert (reply.status_code, reply.headers["content-type"]) == (200, "application/x-ndjson")
    assert_holds(json.loads(reply.headers["X-Warnings"]), [str])
    frames = list(map(json.loads, reply.text.splitlines()))
    assert_holds(frames, [FRAME | {"counts": {"door": {"in": int, "out": int}}}])
    assert_holds(frames[-1], {"frame": 20, "counts": {"yard": {"inside": 1}}})
