"""The `YOLOSERVE_*` variables. test_cameras.py has a server that is set up by them alone."""

import json
import os

import pytest
from typer.testing import CliRunner

from tests.promises.support import PICTURE, assert_holds
from tests.support.server import run
from yoloserve.service.cli import app

# The texts that each takes. All of them refuse "nonsense".
VARIABLES = {
    "YOLOSERVE_BACKEND": ["auto", "fused", "tensorrt", "cpu"],
    "YOLOSERVE_PRECISION": ["fp16", "fp32"],
    "YOLOSERVE_MIN_AGREEMENT": ["0", "0.9"],
    "YOLOSERVE_PLUGINS": ["auto", "all", "none"],
    "YOLOSERVE_PREPROCESS": ["auto", "opencv", "gpu"],
    "YOLOSERVE_MAX_BATCH": ["1", "256"],
    "YOLOSERVE_PORT": ["1", "65535"],
    "YOLOSERVE_CORS_ORIGIN": ["*", "https://app.example,http://localhost:3000"],
    "YOLOSERVE_REPLICAS": ["1", "6"],
    "YOLOSERVE_WATCH": ["1", "true", "0", "false"],
    "YOLOSERVE_JSON_LOGS": ["1", "true", "0", "false"],
    "YOLOSERVE_MAX_REQUEST_MIB": ["0.5"],
    "YOLOSERVE_MAX_IMAGES": ["1", "1000000"],
    "YOLOSERVE_MAX_MEGAPIXELS": ["0.5"],
    "YOLOSERVE_MAX_QUEUE": ["1"],
    "YOLOSERVE_DEEPSTACK_MAX_DETECTIONS": ["20"],
    "YOLOSERVE_HANG_SECONDS": ["0.5"],
}


@pytest.mark.parametrize("variable", VARIABLES)
def test_a_variable_takes_what_it_took(variable, tmp_path):
    """Every command reads the variables of `serve`, and does so before it looks for its model."""

    def complaint(text):
        line = ["export", "--model", f"{tmp_path}/absent.cfg", "-o", f"{tmp_path}/a.onnx"]
        return str(CliRunner().invoke(app, line, env={variable: text}).exception)

    for text in ["", *VARIABLES[variable]]:
        assert "absent.cfg" in complaint(text)
    assert variable in complaint("nonsense")


def test_variables_name_the_models_files(blobs, tmp_path, monkeypatch):
    (picture := tmp_path / "a.png").write_bytes(PICTURE)
    (names := tmp_path / "labels.txt").write_text("a\nb\nc\n")
    (weights := tmp_path / "own.weights").write_bytes(blobs.with_suffix(".weights").read_bytes())
    values = {"MODEL": weights, "CFG": blobs, "NAMES": names, "SIZE": "384x256", "BACKEND": "cpu"}
    for name, value in values.items():
        monkeypatch.setenv(f"YOLOSERVE_{name}", str(value))
    done = run("detect", picture, "--json")
    assert done.returncode == 0, done.stderr
    (image,) = json.loads(done.stdout)["images"]
    assert_holds(image["detections"], [{"label": "b"}])
    assert len(image["detections"]) == 4  # at twice the size, the square covers four cells

    monkeypatch.setenv("YOLOSERVE_PRECISION", "int8")
    monkeypatch.setenv("YOLOSERVE_CALIBRATION", str(tmp_path / "no-pictures"))
    assert "no-pictures" in run("detect", picture).stderr


@pytest.mark.parametrize(
    ("options", "file"),
    [
        ([], "yolov4-tiny.cfg"),
        (["--model", "yolov4-tiny"], "yolov4-tiny.cfg"),
        (["--model", "yolov4"], "yolov4.cfg"),
        (["--model", "yolov4x-mish"], "yolov4x-mish.cfg"),
    ],
)
def test_known_models_go_from_the_mirror_to_the_cache_dir(options, file, tmp_path, monkeypatch):
    """The tests' mirror is a closed port, and the error names both ends of the download."""
    monkeypatch.setenv("YOLOSERVE_CACHE_DIR", str(tmp_path / "cache"))
    said = run("export", *options, "-o", tmp_path / "a.onnx").stderr
    assert f"{os.environ['YOLOSERVE_MIRROR']}/{file}" in said
    assert str(tmp_path / "cache/models") in said
