"""The wheel as a new user gets it: on the newest Python, with the newest of every dependency.

The other tests run on one Python, with the versions in constraints.txt. This Python is
conda-forge's, which lacks some calls that others have. It needs the package indexes.
"""

import json
import os
import re
import shutil
import subprocess

import av
import pytest

from tests.service.video.cameras.support import LINE, clip, rtsp_server, write_wide_model
from tests.service.video.clips import sliding, write_clip
from tests.support.server import Server, wait_until
from tools.cameras.rtsp import Publisher

from .support import PYPROJECT, ROOT, newest_python, tool

pytestmark = pytest.mark.slow

SAMPLE = ROOT / "service/web/sample.jpg"
# No path to this clone, and a warning of each call that a later release will remove.
ENV = {"PYTHONPATH": "", "PYTHONWARNINGS": "default::DeprecationWarning"}
OUR_WARNING = re.compile(r"site-packages/yoloserve/\S+: \w*Warning.*")


@pytest.fixture(scope="module")
def program(isolated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    prefix, source = folder / "python", folder / "source"
    create = [tool("micromamba"), "create", "--yes", "--quiet", "--prefix", prefix]
    create += ["--override-channels", "--channel=conda-forge", f"python={newest_python()}", "pip"]
    subprocess.run(create, check=True, timeout=900)
    # A build leaves files beside its source, and takes up those that an earlier one left.
    shutil.copytree(ROOT, source, ignore=_not_source)
    env = os.environ | {"PYTHONPATH": "", "PIP_CONSTRAINT": "", "PIP_COMPILE": "0"}
    pip = [prefix / "bin/python", "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, source], env=env, check=True)
    subprocess.run([*pip, "install", *folder.glob("*.whl")], env=env, check=True, timeout=1800)
    shutil.rmtree(source)
    yield prefix / "bin/yoloserve"
    shutil.rmtree(prefix)


def _not_source(parent, names):
    packages = PYPROJECT["tool"]["setuptools"]["package-dir"].values()
    wanted = {*packages, "pyproject.toml", "README.md", "LICENSE"}
    return set(names) - wanted if parent == str(ROOT) else ()


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_wide_model(tmp_path_factory.mktemp("wide"))


def output_of(*command):
    result = subprocess.run(
        list(map(str, command)), env=os.environ | ENV, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    assert OUR_WARNING.findall(result.stderr) == []
    return result.stdout


def labels(reply):
    (image,) = reply["images"]
    return {found["label"] for found in image["detections"]}


def test_a_picture(program):
    reply = json.loads(output_of(program, "detect", "--model=codes", "--json", SAMPLE))
    assert labels(reply) == {"qr", "barcode", "aruco"}


def test_a_video(program, wide, tmp_path):
    video, saved = write_clip(tmp_path / "in.mp4", sliding(30)), tmp_path / "out.mp4"
    options = ["--model", wide, "--line=door=96,0,96,128", "--json", "--save", saved]
    frames = list(map(json.loads, output_of(program, "track", video, *options).splitlines()))
    assert (len(frames), sum(frames[-1]["counts"]["door"].values())) == (30, 1)
    with av.open(saved) as container:
        assert len(list(container.decode(video=0))) == 30


def test_the_server_with_a_picture_a_video_and_a_camera(program, wide, tmp_path):
    def crossings():
        (camera,) = server.client.get("/cameras").raise_for_status().json()["cameras"]
        return camera["state"] == "live" and sum(camera["counts"]["door"].values())

    with rtsp_server() as host, Publisher(f"rtsp://{host}/door", clip(2, 3)):
        cameras = {"cameras": {"door": {"url": f"rtsp://{host}/door", "lines": LINE}}}
        (tmp_path / "cameras.yaml").write_text(json.dumps(cameras))
        options = ["--model", wide, "--model=codes", "--cameras", tmp_path / "cameras.yaml"]
        with Server(*options, env=ENV, command=[program]) as server:
            reply = server.detect(SAMPLE.read_bytes(), model="codes").raise_for_status()
            assert labels(reply.json()) == {"qr", "barcode", "aruco"}
            video = write_clip(tmp_path / "in.mp4", sliding(30)).read_bytes()
            lines = server.client.post("/track", content=video).raise_for_status().text.splitlines()
            assert [json.loads(line)["frame"] for line in lines] == list(range(1, 31))
            wait_until(crossings)
            assert server.client.get("/cameras/door/preview").content.startswith(b"\xff\xd8")
            assert server.client.get("/docs").is_success
            server.stop()
            assert server.process.returncode == 0
            assert "Traceback" not in server.log
            assert OUR_WARNING.findall(server.log) == []
