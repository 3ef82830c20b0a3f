import json
import os
import signal
from pathlib import Path

import av
import pytest

from tests.service.video.cameras.support import write_wide_model
from tests.service.video.clips import noisy, sliding, write_clip
from tests.support import simulated_gpu
from yoloserve.service.cli.counts import Summary
from yoloserve.service.pool import machine

from .support import invoke

DOOR = "door=96,0,96,128"


@pytest.fixture
def track(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = write_wide_model(tmp_path)
    Path("clips/deep").mkdir(parents=True)
    write_clip("clips/b.MP4", sliding(12))
    write_clip("clips/deep/a.mkv", sliding(18, kind=1)[::-1])
    Path("clips/notes.txt").write_text("no video")
    return lambda *arguments: invoke("track", *arguments, "--model", model, "--line", DOOR)


def lines_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def rows_of(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines() if line]


def saved_in(folder):
    return sorted(str(one.relative_to(folder)) for one in Path(folder).rglob("*") if one.is_file())


def test_each_video_gives_what_it_gives_alone(track):
    alone = [
        {"video": name} | frame
        for name in ("clips/b.MP4", "clips/deep/a.mkv")
        for frame in lines_of(track(name, "--json"))
    ]
    assert len(alone) == 30
    assert lines_of(track("clips", "--json")) == alone
    assert lines_of(track("clips/b.MP4", "clips/deep", "clips/b.MP4", "--json")) == alone


def test_the_tables_have_each_video_and_their_sum(track):
    assert rows_of(track("clips")) == [
        "video class tracks",
        "clips/b.MP4 red 1",
        "clips/deep/a.mkv green 1",
        "(all) red 1",
        "(all) green 1",
        "video line class in out",
        "clips/b.MP4 door red 0 1",
        "clips/deep/a.mkv door green 1 0",
        "(all) door green 1 0",
        "(all) door red 0 1",
        "(all) door (all) 1 1",
    ]


def test_saved_files_mirror_the_folder_and_are_no_inputs_of_a_second_run(track):
    write_clip("clips/b.mov", sliding(6))
    for _ in range(2):
        assert track("clips", "--save", "clips/out").status == 0
    assert saved_in("clips/out") == ["b.MP4.mp4", "b.mov.mp4", "deep/a.mp4"]
    with av.open("clips/out/deep/a.mp4") as saved:
        assert len(list(saved.decode(video=0))) == 18
    track("clips/deep", "clips/b.mov", "--save-mot", "mot")
    track("clips/deep/a.mkv", "--save-mot", "alone.txt")
    assert saved_in("mot") == ["b.txt", "deep/a.txt"]
    assert Path("mot/deep/a.txt").read_text() == Path("alone.txt").read_text() != ""


def test_it_carries_on_past_bad_videos(track):
    Path("clips/0.mp4").write_bytes(b"not a video")
    cut = write_clip(Path("clips/1.mkv"), noisy(10))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    done = track("gone.mp4", "clips", "--json", "--save", "out")
    errors = {line["video"]: line["error"] for line in lines_of(done) if "error" in line}
    assert list(errors) == ["gone.mp4", "clips/0.mp4", "clips/1.mkv"]
    assert errors["gone.mp4"] == "gone.mp4: No such file or directory"
    assert "cut short after frame 4" in errors["clips/1.mkv"]
    assert all(f"error: {text}" in done.log for text in errors.values())
    assert (done.status, len(lines_of(done))) == (1, 3 + 4 + 30)
    assert saved_in("out") == ["clips/1.mp4", "clips/b.mp4", "clips/deep/a.mp4"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["clips", "--save", "out.mp4"], "--save names a folder"),
        (["clips", "rtsp://127.0.0.1/a"], "give a stream alone"),
        (["clips/c.mp4", "clips/deep", "--save", "clips"], "which this command reads"),
        (["empty"], "holds no videos"),
    ],
)
def test_mistakes_are_refused_before_any_work(track, arguments, message):
    write_clip("clips/c.mp4", sliding(2))
    Path("empty").mkdir()
    done = track(*arguments)
    assert (done.stdout, message in done.log) == ("", True)


def test_a_signal_keeps_the_finished_videos(track, monkeypatch):
    def add_and_stop(summary, result):
        add(summary, result)
        if any(found.label == "green" for found in result.detections) and result.frame == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    add = Summary.add
    monkeypatch.setattr(Summary, "add", add_and_stop)
    done = track("clips", "--save", "out")
    assert (done.status, saved_in("out")) == (143, ["b.mp4"])
    assert "clips/b.MP4 door red 0 1" in rows_of(done)


@pytest.mark.slow
def test_helpers_on_a_gpu_give_what_one_process_does(track, monkeypatch, request):
    simulated_gpu.simulate_gpu(monkeypatch)
    monkeypatch.setattr(machine, "available_cores", lambda: 4)  # which gives two helpers
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=os.pathsep)
    options = ["--json", "--backend", "fused"]
    alone = [
        {"video": name} | frame
        for name in ("clips/b.MP4", "clips/deep/a.mkv")
        for frame in lines_of(track(name, *options))
    ]
    for saving in ([], ["--save", "out"]):
        done = track("clips", *options, *saving)
        assert (lines_of(done), "the CPU decodes" in done.log) == (alone, False)
    assert saved_in("out") == ["b.mp4", "deep/a.mp4"]
