"""The `YOLOSERVE_*` variables."""

import os
from pathlib import Path

import pytest

from tests.support.server import run
from yoloserve.service.settings import Settings

# A variable's default, and texts with what each is read as.
VARIABLES = {
    "YOLOSERVE_MODEL": ([], {"yolov4": ["yolov4"], "b.cfg, a.onnx": ["b.cfg", "a.onnx"]}),
    "YOLOSERVE_NAMES": (None, {"own.names": Path("own.names")}),
    "YOLOSERVE_SIZE": (None, {"608x416": "608x416", "608": "608"}),
    "YOLOSERVE_BACKEND": ("auto", {"auto": "auto", "tensorrt": "tensorrt", "cpu": "cpu"}),
    "YOLOSERVE_PRECISION": ("fp16", {"fp16": "fp16", "fp32": "fp32"}),
    "YOLOSERVE_PLUGINS": ("auto", {"auto": "auto", "all": "all", "none": "none"}),
    "YOLOSERVE_PREPROCESS": ("auto", {"auto": "auto", "opencv": "opencv", "gpu": "gpu"}),
    "YOLOSERVE_MAX_BATCH": (None, {"1": 1, "256": 256}),
    "YOLOSERVE_HOST": ("127.0.0.1", {"::1": "::1"}),
    "YOLOSERVE_PORT": (8000, {"1": 1, "65535": 65535}),
    "YOLOSERVE_API_KEY": (None, {"s3cret key": ["s3cret key"], "a,b": ["a,b"]}),
    "YOLOSERVE_REPLICAS": (None, {"1": 1, "6": 6}),
    "YOLOSERVE_RAY_ADDRESS": (None, {"auto": "auto"}),
    "YOLOSERVE_JSON_LOGS": (False, {"1": True, "true": True, "0": False, "false": False}),
    "YOLOSERVE_MAX_REQUEST_MIB": (128, {"0.5": 0.5}),
    "YOLOSERVE_MAX_IMAGES": (64, {"1": 1, "1000000": 1000000}),
    "YOLOSERVE_MAX_MEGAPIXELS": (250, {"0.5": 0.5}),
    "YOLOSERVE_MAX_QUEUE": (None, {"1": 1}),
    "YOLOSERVE_DEEPSTACK_MAX_DETECTIONS": (300, {"20": 20}),
    "YOLOSERVE_HANG_SECONDS": (120, {"0.5": 0.5}),
}


@pytest.mark.parametrize("variable", VARIABLES)
def test_a_variable_is_read_as_it_was(variable, monkeypatch):
    default, readings = VARIABLES[variable]
    field = variable.removeprefix("YOLOSERVE_").lower()
    assert getattr(Settings(), field) == default
    for text, value in {**readings, "": default}.items():
        monkeypatch.setenv(variable, text)
        assert getattr(Settings(), field) == value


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
