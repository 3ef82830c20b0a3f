"""What the commands write for programs to read."""

import json

import pytest

from tests.promises.support import FAILED_IMAGE, IMAGE, NUMBER, PICTURE, STORED, assert_holds
from tests.support.server import run

SCORES = {"objects": int, "ap": NUMBER, "ap50": NUMBER} | dict.fromkeys(
    ["best_confidence", "precision", "recall", "f1"], NUMBER
)
MEASUREMENT = {
    "clients": int,
    "images_per_second": NUMBER,
    "shed": int,
    "latency_ms": {"p50": NUMBER, "p90": NUMBER, "p99": NUMBER},
    "stages_ms": dict.fromkeys(["queue", "decode", "resize", "network", "nms"], NUMBER),
}


def printed(*arguments, status=0):
    done = run(*arguments, "--json")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def test_detect(blobs, tmp_path):
    good, bad, coco = tmp_path / "7.png", tmp_path / "8.png", tmp_path / "coco.json"
    good.write_bytes(PICTURE)
    bad.write_bytes(b"not a picture")
    saving = ["--save", tmp_path / "out", "--save-labels", tmp_path / "out", "--save-coco", coco]
    saving += ["--save-crops", tmp_path / "crops"]
    body = printed("detect", good, bad, "--model", blobs, *saving, status=1)
    assert_holds(body, {"model": "blobs", "images": list})
    assert_holds(body["images"][0], IMAGE | {"name": "7.png"})
    assert_holds(body["images"][1], FAILED_IMAGE | {"name": "8.png"})

    result = {
        "image_id": 7,
        "file_name": "7.png",
        "category_id": 2,
        "bbox": [NUMBER],
        "score": NUMBER,
    }
    assert_holds(json.loads(coco.read_text()), [result])
    label = list(map(float, (tmp_path / "out/7.txt").read_text().split()))
    assert label == pytest.approx([1, 2.5 / 6, 1.5 / 4, 1 / 6, 1 / 4], abs=1e-3)
    assert (tmp_path / "out/7.jpg").is_file() and (tmp_path / "crops/green/7_1.jpg").is_file()
    assert (tmp_path / "out/classes.txt").read_text().split() == ["red", "green", "blue"]


def test_eval(blobs, tmp_path):
    (tmp_path / "a.png").write_bytes(PICTURE)
    (tmp_path / "a.txt").write_text("1 0.4167 0.375 0.1667 0.25")
    (tmp_path / "b.png").write_bytes(PICTURE)
    released = {
        "model": "blobs",
        "images": 2,
        "unreadable": 0,
        "unlabelled": 1,
        **SCORES,
        "classes": [{"label": "green", **SCORES}],
        "confusion": {"labels": [str], "matrix": [[int]]},
        "worst": [{"name": "b.png", "missed": 0, "false": 1}],
    }
    options = ["--model", blobs, "--images", tmp_path]
    assert_holds(printed("eval", *options), released)
    several = printed("eval", *options, "--model", STORED / "format1.onnx")
    assert_holds(several, {"models": [released | {"model": str}], "best": str})


def test_bench_of_a_model(blobs):
    body = printed("bench", "--model", blobs, "--backend", "cpu", "--seconds", 0.1, "--clients", 2)
    assert_holds(body, {"model": "blobs", "backend": "cpu", **MEASUREMENT})
    assert_holds(body, {"one_client": MEASUREMENT})


def test_bench_of_a_server(server):
    body = printed("bench", "--url", server.url, "--seconds", 0.1, "--clients", 2)
    assert_holds(body, {"url": server.url, **MEASUREMENT, "one_client": MEASUREMENT})


def test_build(rtx, blobs, tmp_path):
    file = tmp_path / "blobs.engine"
    options = ["--compute-capability", "8.9", "--max-batch", 1, "-o", file]
    released = {
        "model": "blobs",
        "tensorrt": str,
        "compute_capability": "8.9",
        "precision": "fp16",
        "batch_sizes": [int],
        "plugins": [str],
        "difference_from_cpu": (float, type(None)),
        "file": str(file),
    }
    assert_holds(printed("build", "--model", blobs, *options), released)
