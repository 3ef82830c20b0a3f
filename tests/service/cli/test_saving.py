"""No command loses a file: not its inputs, not originals, not labels, nor when it is stopped."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import threading
import zipfile
from contextlib import contextmanager

import av
import numpy as np
import onnx
import pytest

from tests.service.cli.support import invoke
from tests.service.video.cameras.support import write_wide_model
from tests.service.video.clips import noisy, sliding, write_clip
from tests.support.models import blob_picture, encode, write_blob_model
from tests.support.server import COMMAND, wait_until
from yoloserve.service.cli import common

TRACK = "track clip.mkv --model m.cfg"
DETECT = "detect photos --model m.cfg"
EVAL = "eval --images photos --model m.cfg"
CSV = "filename,width,height,class,xmin,ymin,xmax,ymax\ndog.png,192,128,green,32,64,64,96\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user's folder: two models, labelled pictures, a video, and another tool's files."""
    monkeypatch.chdir(tmp_path)
    write_blob_model(tmp_path, "m")
    write_blob_model(tmp_path, "other")
    for folder in ("photos", "album/red"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "photos/dog.png").write_bytes(encode(blob_picture((0, 1, 2))))
    (tmp_path / "photos/dog.txt").write_text("1 0.25 0.625 0.1667 0.25\n")
    for name in ("dog.jpg", "red/dog_1.jpg", "01-dog.jpg", "holiday.png"):
        (tmp_path / "album" / name).write_bytes(encode(blob_picture(), name[-4:]))
    for name, text in {"a.csv": CSV, "labels.json": "{}", "list.txt": "red\ngreen\nblue"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "obj.data").write_text("names = list.txt")
    write_clip(tmp_path / "clip.mkv", sliding(12))
    shutil.copy("clip.mkv", "wedding.mkv")
    os.link("clip.mkv", "hard.mkv")
    os.symlink("m.weights", "soft.txt")
    os.symlink("other.weights", "other.txt")
    os.symlink("photos/dog.txt", "soft.csv")
    onnx.save(onnx.ModelProto(ir_version=8), "foreign.onnx")
    with zipfile.ZipFile("foreign.engine", "w") as archive:
        archive.writestr("plan", "TensorRT's own")
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refusal(line, home, monkeypatch):
    """The error of a command that ends before its model is prepared, and changes nothing."""
    before = contents(home)
    with monkeypatch.context() as patch:
        patch.setattr(common, "LocalPipeline", lambda *_, **__: pytest.fail("the work began"))
        done = invoke(*line.split())
    assert (done.status, done.stdout, contents(home) == before) == (1, "", True)
    return done.log.splitlines()[-1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{TRACK} --save clip.mkv", "this command reads"),
        (f"{TRACK} --save hard.mkv", "this command reads"),
        (f"{TRACK} --save-mot m.weights", "this command reads"),
        (f"{TRACK} --save-mot m.names", "this command reads"),
        (f"{TRACK} --save-mot soft.txt", "this command reads"),
        (f"{TRACK} --names obj.data --save-mot list.txt", "this command reads"),
        (f"{TRACK} --tls-verify list.txt --save-mot list.txt", "this command reads"),
        (f"{TRACK} --save-mot other.weights", "original model"),
        (f"{TRACK} --save-mot other.txt", "original model"),
        (f"{TRACK} --save-mot album/dog.jpg", "original picture"),
        (f"{TRACK} --save new.mp4 --save-mot photos/../new.mp4", "its own file"),
        (f"{TRACK} --save-mot photos", "is a folder"),
        (f"{TRACK} --save-mot a.csv/mot.txt", "to be a folder"),
        ("detect photos --model m.weights --save-coco m.cfg", "this command reads"),
        (f"{DETECT} --save-coco-dataset photos/dog.png", "this command reads"),
        (f"{DETECT} --save-coco foreign.onnx", "original model"),
        (f"{DETECT} --save-labels new --save album", "original picture"),
        (f"{DETECT} --save-crops album", "original picture"),
        (f"{DETECT} --save-labels new --save-coco new/dog.txt", "its own file"),
        (f"{DETECT} --save a.csv", "to be a folder"),
        (f"{EVAL} --annotations a.csv --confusion a.csv", "this command reads"),
        (f"{EVAL} --confusion soft.csv", "this command reads"),
        (f"{EVAL} --plot photos/dog.png", "this command reads"),
        (f"{EVAL} --plot album/holiday.png", "original picture"),
        (f"{EVAL} --save-worst album", "original picture"),
        (f"{EVAL} --plot new.png --confusion new.png", "its own file"),
    ],
)
def test_not_even_overwrite_replaces_an_input_or_an_original(line, cause, home, monkeypatch):
    assert cause in refusal(f"{line} --overwrite", home, monkeypatch)


def test_no_model_is_written_over_its_source_or_another_tools(home, monkeypatch):
    assert invoke("export", "--model", "m.cfg", "-o", "m.onnx").status == 0
    for line, cause in {
        "export --model m.onnx -o m.onnx": "this command reads",
        "export --model m.cfg -o foreign.onnx": "original model",
        "build --model m.cfg -o foreign.engine": "original model",
    }.items():
        assert cause in refusal(line, home, monkeypatch)


def test_a_video_on_standard_input_is_an_input(home):
    before = contents(home)
    with open("clip.mkv") as clip:
        line = [*COMMAND, *"track - --model m.cfg --save clip.mkv --overwrite".split()]  # noqa: SIM905
        done = subprocess.run(line, stdin=clip, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "this command reads" in done.stderr) == (1, True)
    assert contents(home) == before


@pytest.mark.parametrize(
    "line",
    [
        f"{DETECT} --save-coco-dataset labels.json",
        f"{DETECT} --save-coco labels.json",
        f"{TRACK} --save-mot list.txt",
        f"{TRACK} --save wedding.mkv",
        f"{EVAL} --confusion a.csv",
    ],
)
def test_what_may_be_someones_work_needs_overwrite(line, home, monkeypatch):
    target = home / line.split()[-1]
    target.chmod(0o600)
    before = target.read_bytes()
    assert "add --overwrite" in refusal(line, home, monkeypatch)
    assert invoke(*line.split(), "--overwrite").status == 0
    assert (target.read_bytes() != before, target.stat().st_mode & 0o777) == (True, 0o600)


def test_label_files_are_kept_without_overwrite(home):
    labels, line = home / "photos/dog.txt", f"{DETECT} --save-labels photos".split()
    assert (invoke(*line).status, labels.read_text()[:7]) == (0, "1 0.25 ")
    assert (invoke(*line, "--overwrite").status, labels.read_text()[:10]) == (0, "0 0.250000")


@pytest.mark.parametrize(
    "line",
    [
        f"{DETECT} --save out --save-crops out",
        *(f"{TRACK} --save out/a.{suffix}" for suffix in ("mp4", "mov", "mkv", "webm")),
        f"{EVAL} --plot out/a.png --confusion out/a.csv --save-worst out",
        f"{EVAL} --plot out/a.svg --confusion out/a.pdf",
        "export --model m.cfg -o out/a.onnx",
    ],
)
def test_a_second_run_replaces_the_first_ones_results(line, home):
    (home / "out").mkdir()
    assert invoke(*line.split()).status == 0
    first = {path: path.stat().st_ino for path in home.glob("out/**/*.*")}
    done = invoke(*line.split())
    assert done.status == 0, done.log
    assert set(home.glob("out/**/*.*")) == first.keys() != set()
    assert all(path.stat().st_ino != inode for path, inode in first.items())


def test_a_link_stays_and_its_file_is_written(home):
    (home / "album/latest.json").touch()
    os.symlink("album/latest.json", "link.json")
    invoke(*f"{DETECT} --save-coco link.json".split())
    assert (home / "link.json").is_symlink()
    assert len(json.loads((home / "album/latest.json").read_text())) == 1


@contextmanager
def room_for(size, monkeypatch):
    """As on a disk that fills up once the model is ready: a write stops part of the way."""
    limits, prepare = resource.getrlimit(resource.RLIMIT_FSIZE), common.LocalPipeline

    def prepare_and_fill(*arguments, **options):
        pipeline = prepare(*arguments, **options)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        return pipeline

    monkeypatch.setattr(common, "LocalPipeline", prepare_and_fill)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("line", "room"),
    [
        (f"{DETECT} --save-labels photos --overwrite", 20),
        (f"{DETECT} --save-coco-dataset labels.json --overwrite", 200),
        (f"{DETECT} --save photos", 200),
        (f"{TRACK} --overwrite --save wedding.mkv", 200),
        (f"{TRACK} --overwrite --save-mot list.txt --save new.mp4", 20),
    ],
)
def test_a_write_that_fails_leaves_no_part(line, room, home, monkeypatch):
    (home / "photos/classes.txt").write_text("red\ngreen\nblue\n")
    before = contents(home)
    with room_for(room, monkeypatch):
        done = invoke(*line.split())
    assert (done.status, contents(home) == before) == (1, True)
    assert f"{os.strerror(errno.EFBIG)}. No part of it was saved" in done.log


def test_a_fifo_is_written_and_stays_one(home):
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append((home / "pipe").read_text()))
    reader.daemon = True
    reader.start()
    assert invoke(*f"{DETECT} --save-coco pipe --save-coco-dataset /dev/null".split()).status == 0
    reader.join(60)
    assert (len(json.loads(received[0])), (home / "pipe").is_fifo()) == (1, True)


def test_standard_output_that_goes_to_a_file_is_added_to(home):
    with open("log.txt", "w") as log:
        print("earlier", file=log, flush=True)
        line = f"{DETECT} --backend cpu --save-coco /dev/stdout".split()
        subprocess.run([*COMMAND, *line], stdout=log, check=True, timeout=120)
    earlier, _, row, coco = (home / "log.txt").read_text().splitlines()
    assert (earlier, row.split()[:2], len(json.loads(coco))) == ("earlier", ["dog.png", "red"], 1)


def frame_count(path):
    with av.open(str(path)) as container:
        return sum(1 for _ in container.decode(video=0))


def track_in_background(*arguments, **options):
    def as_in_a_terminal():  # `&` and `nohup` would have them ignored
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    saving = ["--backend", "cpu", "--save", "out.mp4", "--save-mot", "mot.txt"]
    command = [*COMMAND, "track", *arguments, *saving]
    return subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=as_in_a_terminal, **options)


def has_written(folder, suffix, size):
    return any(path.stat().st_size >= size for path in folder.glob(f".partial-*{suffix}"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_counts_and_a_video_that_plays(number, home):
    """With a real network, as the tests' tiny one is hardly ever running when the process ends."""
    clip = write_clip(home / "a.h264", noisy(10))
    clip.write_bytes(clip.read_bytes() * 1000)
    with track_in_background(clip, "--model", "codes") as process:
        wait_until(lambda: has_written(home, ".mp4", 1))
        process.send_signal(number)
        assert b"tracks" in process.communicate(timeout=120)[0]
    assert (process.returncode, list(home.glob(".partial-*"))) == (128 + number, [])
    assert 0 < frame_count("out.mp4") < 10_000


def test_a_signal_ends_the_wait_for_a_silent_pipe(home):
    clip = write_clip(home / "a.mkv", [blob_picture((0, 1, 1))] * 600)
    model = write_wide_model(home)
    with track_in_background("-", "--model", model, stdin=subprocess.PIPE) as process:
        process.stdin.write(clip.read_bytes())
        process.stdin.flush()
        wait_until(lambda: has_written(home, ".txt", 16_000))
        process.terminate()
        assert process.wait(120) == 143
        assert process.stdout.read().split() == [b"class", b"tracks", b"red", b"1"]
    assert np.loadtxt("mot.txt", delimiter=",")[-1, 0] == frame_count("out.mp4") > 300
