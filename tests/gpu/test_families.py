"""The families other than Darknet on a real GPU, against the CPU and their own frameworks."""

import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.families import boxes_of, expected_boxes, write_kind
from tests.support.models import blob_picture, encode
from tests.support.parity import partnered, rows_of
from tests.support.server import run
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.errors import EngineError
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.service.pipeline.local import LocalPipeline
from yoloserve.service.query import Query

pytestmark = pytest.mark.usefixtures("gpu")

SQUARES = ((0, 0, 0), (1, 2, 1), (2, 3, 3))


@pytest.fixture(params=["tensorrt", "fused"])
def backend(request):
    try:
        return choose_backend(request.param)
    except EngineError as error:
        pytest.skip(str(error))


def opened(path, backend):
    """Opening it runs the start-up comparison, of the network and of the lane."""
    return closing(LocalPipeline(load_model(path), backend, Options(max_batch=4)))


def detect(pipeline, data):
    return pipeline.submit(data, Query(), object()).result().detections


@pytest.mark.parametrize("kind", ["v8-nms", "26", "v5", "yolox", "zoo", "demos", "pytorch"])
def test_each_layout_gives_its_boxes(tmp_path, trt, kind):
    """On TensorRT, as their attention is not the one that the fused backend has.

    Two of their heads are constant, so the comparison may take FP16's rounding for a fault.
    """
    with opened(write_kind(kind, tmp_path), choose_backend("tensorrt")) as pipeline:
        pictures = [encode(blob_picture(square, scale=2)) for square in SQUARES * 4]
        with ThreadPoolExecutor(len(pictures)) as pool:
            found = list(pool.map(lambda data: boxes_of(detect(pipeline, data)), pictures))
        assert found == [expected_boxes(square, scale=2) for square in SQUARES * 4]
        assert pipeline.describe()["backend"] == "tensorrt"


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n", "yolo11n-320", "yolo26n", "yolox-nano"])
def test_stock_files_give_their_frameworks_answers_in_fp16(
    shared, tmp_path, monkeypatch, backend, name
):
    answers = json.loads((shared / f"expected/onnx/{name}.json").read_text())
    path = shared / answers["onnx"]
    if answers["to_float"]:
        runpy.run_path(shared / "float_onnx.py")["write_float"](path, path := tmp_path / "a.onnx")
    with opened(path, backend) as pipeline, ThreadPoolExecutor(8) as pool:
        assert pipeline.describe()["precision"] == "fp16"
        found = pool.map(
            lambda one: detect(pipeline, (shared / one).read_bytes()), answers["images"]
        )
        pairs = zip(answers["images"].values(), map(rows_of, found), strict=True)
        matched = sum(partnered(expected, actual, score=0.03) for expected, actual in pairs)
    print(matched, "of", rows := sum(map(len, answers["images"].values())))
    assert matched >= 0.97 * rows

    monkeypatch.setenv("YOLOSERVE_MAX_BATCH", "4")  # so that the engine is the same
    coco = shared / "data/coco"
    command = ["eval", "--json", "--model", path, "--images", coco / "images"]
    command += ["--annotations", coco / "instances.json", "--backend"]
    ap, on_cpu = (json.loads(run(*command, one).stdout)["ap"] for one in (backend.name, "cpu"))
    print(f"AP {ap:.4f}, and {on_cpu:.4f} on the CPU")
    assert ap == pytest.approx(on_cpu, abs=0.003)


def test_a_file_that_another_tool_quantised_runs_in_fp16(shared, backend):
    with opened(shared / "data/onnx/yolov8n-dynamic-int8.onnx", backend) as pipeline:
        found = detect(pipeline, (shared / "data/photos/dog.jpg").read_bytes())
    assert found.class_ids[:2].tolist() == [16, 1]
