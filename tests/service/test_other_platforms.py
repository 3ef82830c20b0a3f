"""`Detector`, `detect`, `track` and `eval` need nothing that macOS or Windows lacks."""

import json
import subprocess
import sys

import av
import pytest

from tests.service.video.clips import sliding, write_clip
from tests.support.models import blob_picture, encode

# The libraries load first. On those systems they would take other branches, by `sys.platform`.
WITHOUT_LINUX = """
import os, signal, socket, sys
import asyncio, filelock, platformdirs, psutil, requests, subprocess, tempfile

for name in "fcntl resource grp pwd termios pty ray fastapi fastapi_offline starlette".split():
    sys.modules[name] = None
lacking = {
    os: "memfd_create sched_getaffinity sched_setaffinity fork register_at_fork getuid geteuid "
    "getgid chown fchown setsid killpg getpgid mkfifo pread pwrite pipe2 eventfd statvfs sysconf "
    "posix_fallocate posix_fadvise fdatasync O_PATH O_DIRECTORY O_NOFOLLOW O_CLOEXEC "
    "O_NONBLOCK",
    signal: "SIGHUP SIGKILL SIGPIPE SIGQUIT SIGALRM SIGCHLD SIGUSR1 pthread_sigmask setitimer",
    socket: "AF_UNIX",
}
for module, names in lacking.items():
    for name in names.split():
        vars(module).pop(name, None)

def refuse_linux_files(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(arguments[0])

import av, cv2, numpy, onnx, pooch, pydantic_settings, rich.progress, typer
sys.addaudithook(refuse_linux_files)
sys.platform = "darwin"
"""
COMMAND = "from yoloserve.service.cli import main; main()"


@pytest.fixture
def run(blobs, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/a.jpg").write_bytes(encode(blob_picture((0, 1, 2)), ".jpg"))
    (tmp_path / "photos/a.txt").write_text("0 0.25 0.625 0.1667 0.25\n")
    write_clip(tmp_path / "clip.mp4", sliding(6))

    def run(program, line=""):
        command = [sys.executable, "-c", WITHOUT_LINUX + program, *line.split(), "--model", blobs]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_detector(run):
    program = """
from yoloserve.service import Detector
with Detector(sys.argv[-1]) as detector:
    print(detector.detect("photos/a.jpg").detections[0].label, len([*detector.track("clip.mp4")]))
"""
    assert run(program).split() == ["red", "6"]


def test_detect(run, tmp_path):
    run(COMMAND, "detect photos --save out --save-labels out --save-coco-dataset out/c.json")
    assert (tmp_path / "out/a.txt").read_text().startswith("0 0.25")


def test_track(run, tmp_path):
    assert "tracks" in run(COMMAND, "track clip.mp4 --save out.mp4 --save-mot mot.txt")
    with av.open(str(tmp_path / "out.mp4")) as saved:
        assert len(list(saved.decode(video=0))) == 6


def test_eval(run):
    assert json.loads(run(COMMAND, "eval --images photos --json --confusion a.csv"))["ap50"] == 1
