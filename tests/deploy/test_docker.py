import json
import os
import re
import shutil
import subprocess

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .support import PYPROJECT, ROOT, render, tool


@pytest.fixture
def compose(tmp_path):
    """What `docker compose up ARGUMENTS` would start, on a host with no variable set."""
    shutil.copy(ROOT / "compose.yaml", tmp_path)

    def config(*arguments):
        command = [tool("docker-compose"), "config", "--format", "json", *arguments]
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=60)
        assert (result.returncode, result.stderr) == (0, b"")
        (service,) = json.loads(result.stdout)["services"].values()
        return service

    return config


@pytest.fixture
def pins():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


@pytest.mark.parametrize(
    ("arguments", "target", "backend", "model"),
    [([], "gpu", "auto", "yolov4"), (["cpu"], "cpu", "cpu", "yolov4-tiny")],
)
def test_each_command_starts_one_server(compose, arguments, target, backend, model):
    service = compose(*arguments)
    env = service["environment"]
    assert (env["YOLOSERVE_BACKEND"], env["YOLOSERVE_MODEL"]) == (backend, model)
    assert service["build"]["target"] == target
    assert re.search(rf"^FROM \S+ AS {target}$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert ("deploy" in service) == (target == "gpu")
    assert env["YOLOSERVE_HOST"] == "0.0.0.0"
    (port,) = service["ports"]
    assert (port["host_ip"], port["published"], port["target"]) == ("127.0.0.1", "8000", 8000)
    assert "ulimits" not in service  # one above the host's would keep the container from starting
    mounts = {volume["target"]: volume["type"] for volume in service["volumes"]}
    assert mounts == {"/models": "bind", env["YOLOSERVE_CACHE_DIR"]: "volume", "/data": "volume"}
    assert int(service["shm_size"]) >= 256 << 20
    assert service["stop_grace_period"] == "1m15s"


def test_the_gpu_comes_with_its_decoders(compose):
    (device,) = compose()["deploy"]["resources"]["reservations"]["devices"]
    assert set(device["capabilities"]) == {"gpu", "compute", "utility", "video"}


def test_the_gpu_image_searches_where_gke_mounts_the_driver():
    _, gpu_stage = (ROOT / "Dockerfile").read_text().split(" AS gpu\n")
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in gpu_stage


def test_an_env_file_sets_options_but_cannot_move_the_port(compose, tmp_path):
    (tmp_path / ".env").write_text(
        "YOLOSERVE_MODEL=/models/own.cfg\nYOLOSERVE_JSON_LOGS=1\nYOLOSERVE_PORT=1\n"
        "YOLOSERVE_PUBLISH=0.0.0.0:9000\nYOLOSERVE_ALLOWED_HOST=nas.example\nGPU_EXTRA=rtx\n"
    )
    service = compose()
    env, (port,) = service["environment"], service["ports"]
    assert (env["YOLOSERVE_MODEL"], env["YOLOSERVE_JSON_LOGS"]) == ("/models/own.cfg", "1")
    assert (port["host_ip"], port["published"]) == ("0.0.0.0", "9000")
    assert env["YOLOSERVE_ALLOWED_HOST"] == "nas.example"
    assert int(env["YOLOSERVE_PORT"]) == port["target"]
    assert service["build"]["args"] == {"GPU_EXTRA": "rtx"}


def test_an_env_file_gives_the_cameras(compose, tmp_path):
    cameras = "door=rtsp://me:a#b@127.0.0.1/a\nyard=http://127.0.0.1/b"
    (tmp_path / ".env").write_text(
        f"YOLOSERVE_CAMERA='{cameras}'\nYOLOSERVE_CAMERAS=/models/cameras.yaml\n"
    )
    env = compose("cpu")["environment"]
    assert (env["YOLOSERVE_CAMERA"], env["YOLOSERVE_CAMERAS"]) == (cameras, "/models/cameras.yaml")


def test_every_dependency_of_an_image_is_pinned_within_its_range(pins):
    project = PYPROJECT["project"]
    extras = project["optional-dependencies"]
    for wanted in map(
        Requirement, project["dependencies"] + extras["fused"] + extras["tensorrt"] + extras["rtx"]
    ):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_the_chart_names_the_ray_of_the_image(pins):
    assert render({})["RayService"]["spec"]["rayClusterConfig"]["rayVersion"] == pins["ray"]
