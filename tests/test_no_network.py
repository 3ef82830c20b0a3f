"""Nothing is contacted that the user did not name. strace watches, in a network namespace."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# Each step imports ONNX Runtime afresh, and the server lives long enough for anything that is sent
# a little after a start.
EVERYTHING = """
import sys, time
from pathlib import Path
from tests.service.video.clips import write_clip
from tests.support.models import blob_picture, encode, write_blob_model
from tests.support.server import Server, run
from yoloserve.service import Detector

folder = Path(sys.argv[1])
model, picture = write_blob_model(folder), blob_picture((0, 1, 1))
(photo := folder / "a.png").write_bytes(encode(picture))
(folder / "a.txt").write_text("0 0.5 0.5 0.2 0.2")
clip = write_clip(folder / "a.mp4", [picture] * 3)
assert Detector(model).detect(photo).detections
with Server("--model", model) as server:
    assert server.detect(photo.read_bytes()).is_success
    assert run("doctor").returncode == 0
    for command in (
        ["detect", photo],
        ["track", clip],
        ["eval", "--images", folder],
        ["bench", "--seconds", 0.1],
        ["export", "-o", folder / "out" / "a.onnx"],
    ):
        done = run(*command, "--model", model)
        assert done.returncode == 0, done.stderr
"""


def traced(program, folder):
    """The addresses beyond loopback that it tried, and any name server; and the files in HOME."""
    if not shutil.which("strace") or subprocess.run(["unshare", "-n", "true"]).returncode:
        pytest.skip("needs strace, and the right to make a network namespace")
    (home := folder / "home").mkdir()
    (work := folder / "work").mkdir()
    trace = [
        "strace",
        "-fqq",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendmmsg",
        "-o",
        folder / "log",
    ]
    inside = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    hidden = ("ORT_", "XDG_", "CI")  # ONNX Runtime keeps quiet where it sees a CI system
    environment = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}
    subprocess.run(
        [*inside, *trace, sys.executable, "-c", program, work],
        env=environment | {"HOME": str(home)},
        cwd=Path(__file__).parents[1],
        check=True,
        timeout=600,
    )
    tried = re.findall(r'port=htons\((\d+)\)[^"]*"([^"]+)"', (folder / "log").read_text())
    foreign = {(a, p) for p, a in tried if p == "53" or not a.endswith(("127.0.0.1", "::1"))}
    return foreign, [path.name for path in home.rglob("*") if path.is_file()]


def test_no_command_contacts_anything_or_stores_an_id(tmp_path):
    contacts, files = traced(EVERYTHING, tmp_path)
    assert (contacts, [name for name in files if not name.startswith("store-")]) == (set(), [])


def test_the_trace_would_show_a_contact(tmp_path):
    program = "import socket; socket.socket().connect_ex(('127.0.0.9', 9))"
    assert traced(program, tmp_path) == ({("127.0.0.9", "9")}, [])
