"""Each framework's own answers, on the CPU."""

import json
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.models import ANSWERED_CFGS, write_random_model, write_stock_model
from tests.support.parity import rows_of, strict_misses
from yoloserve.service import Detector


def misses(shared, cfg, answers):
    size = (answers["width"], answers["height"]) if "width" in answers else None
    limits = {"confidence": answers["confidence"], "iou": answers["iou"], "max_detections": None}
    with Detector(cfg, size=size, backend="cpu") as detector, ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda name: detector.detect(shared / name, **limits), answers["images"])
        return sum(map(strict_misses, answers["images"].values(), map(rows_of, found)))


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1-xl"])
def test_trained_models(shared, name):
    answers = json.loads((shared / f"expected/{name}.json").read_text())
    rows = sum(map(len, answers["images"].values()))
    print(missed := misses(shared, shared / answers["cfg"], answers), "of", rows)
    assert missed <= 0.01 * rows


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n", "yolo11n-320", "yolo26n", "yolox-nano"])
def test_stock_onnx_files(shared, tmp_path, name):
    answers = json.loads((shared / f"expected/onnx/{name}.json").read_text())
    path = shared / answers["onnx"]
    if answers["to_float"]:
        runpy.run_path(shared / "float_onnx.py")["write_float"](path, path := tmp_path / "a.onnx")
    within = (0.01, 1.5) if name == "yolov5n" else (0.002, 0.6)  # its own code ran in FP16
    with Detector(path, backend="cpu") as detector, ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda name: rows_of(detector.detect(shared / name)), answers["images"])
        pairs = zip(answers["images"].values(), found, strict=True)
        missed = sum(strict_misses(expected, actual, *within) for expected, actual in pairs)
    print(missed, "of", rows := sum(map(len, answers["images"].values())))
    assert missed <= 0.01 * rows


@pytest.mark.parametrize("name", ANSWERED_CFGS)
def test_stock_cfgs_with_synthetic_weights(shared, tmp_path, name):
    answers = json.loads((shared / f"expected/synthetic/{name}.json").read_text())
    cfg = write_stock_model(shared, tmp_path, name, answers["seed"])
    assert misses(shared, cfg, answers) == 0
    cfg.with_suffix(".weights").unlink()


@pytest.mark.parametrize(
    ("name", "size"), [("yolov4-sam-mish-csp-reorg-bfm", 246_251_912), ("yolov7x", 285_638_760)]
)
def test_cfgs_with_no_answers_take_their_release_size_and_run(shared, tmp_path, name, size):
    text = (shared / f"data/cfg/{name}.cfg").read_text()
    weights = write_random_model(tmp_path, text, weights=(0, 1e-9)).with_suffix(".weights")
    assert weights.stat().st_size == size
    with Detector(weights, size=(128, 64), backend="cpu") as detector:
        result = detector.detect(np.zeros((50, 70), np.uint8), confidence=0.2)
    assert {detection.confidence for detection in result.detections} == {0.25}  # sigmoid(0) squared
    weights.unlink()
