"""Whole engines on a real GPU, against the CPU and against Darknet."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests.support.foreign import write_detector
from tests.support.models import encode
from tests.support.parity import partnered, rows_of
from tests.support.server import Server
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.backends.tensorrt.engine import Engine
from yoloserve.engines.backends.tensorrt.runner import TensorRtRunner
from yoloserve.engines.build import attempts as building
from yoloserve.engines.build.cache import load_or_build, recipe_for
from yoloserve.engines.build.comparison import LIMIT, probe_pictures
from yoloserve.engines.errors import EngineError
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.service import Detector


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    return write_detector(tmp_path_factory.mktemp("foreign") / "foreign.onnx")


def run_engine(gpu, model, options):
    """The engine is built in a child process, loaded in this one, and run from a third thread."""
    manifest, members = load_or_build(model, recipe_for(model, options, gpu))
    runner = TensorRtRunner(Engine(gpu, members, bool(manifest.plugins)), model.heads)
    pictures = 1 - probe_pictures(model)
    with ThreadPoolExecutor(1) as pool:
        rows = pool.submit(runner.run, pictures).result()
    expected = CpuRunner(model, 1).run(pictures)
    tolerance = 0.02 if options.precision == "fp16" else 1e-3
    np.testing.assert_allclose(rows.reshape(expected.shape), expected, atol=tolerance)
    assert manifest.precision == options.precision
    assert manifest.error < LIMIT
    return manifest


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("source", ["blobs", "foreign"])
def test_engines_without_plugins_agree_with_the_cpu(gpu, request, source, precision):
    model = load_model(request.getfixturevalue(source))
    assert run_engine(gpu, model, Options(precision, "none", 2)).plugins == ()


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize(("source", "count"), [("blobs", 2), ("foreign", 4)])
def test_engines_with_all_plugins_agree_with_the_cpu(gpu, trt, request, source, count, precision):
    if not building.takes_plugins():
        pytest.skip(f"TensorRT {trt.__version__} takes no plugins")
    model = load_model(request.getfixturevalue(source))
    assert len(run_engine(gpu, model, Options(precision, "all", 2)).plugins) == count


def test_an_engine_that_disagrees_is_never_served(gpu, blobs, monkeypatch, caplog):
    lower = building.lower

    def swap_colours(model, attempt):
        network = lower(model, attempt)
        flipped = {k: v[:, ::-1] for k, v in network.constants.items() if v.shape == (3, 3, 1, 1)}
        return replace(network, constants={**network.constants, **flipped})

    monkeypatch.setattr(building, "lower", swap_colours)
    model = load_model(blobs)
    with caplog.at_level(logging.WARNING), pytest.raises(EngineError, match="differs from the CPU"):
        building.build(model, recipe_for(model, Options(max_batch=1), gpu))
    assert "Trying FP32 without plugins" in caplog.text


def test_a_foreign_detector_serves(gpu, foreign):
    picture = (255 * probe_pictures(load_model(foreign))[0].transpose(1, 2, 0)).astype(np.uint8)
    expected = rows_of(Detector(foreign, backend="cpu").detect(picture, confidence=0.7))
    with Server(
        "--model", foreign, "--backend", "tensorrt", "--max-batch", 2, "--replicas", 1
    ) as s:
        (image,) = s.detect(encode(picture), confidence=0.68).json()["images"]
    assert partnered(expected, rows_of(image)) >= 0.95 * len(expected) > 5


def test_fp16_over_http_gives_darknets_answers(gpu, shared, tiny, tiny_answers):
    answers = tiny_answers["images"]
    with Server("--model", tiny, "--backend", "tensorrt") as server, ThreadPoolExecutor(32) as pool:
        (model,) = server.client.get("/models").json()["models"]
        replies = list(pool.map(lambda name: server.detect((shared / name).read_bytes()), answers))
    assert (model["precision"], model["preprocess"]) == ("fp16", "gpu")
    found = [rows_of(reply.json()["images"][0]) for reply in replies]
    matched, total = sum(map(partnered, answers.values(), found)), sum(map(len, answers.values()))
    print(f"{matched} of {total} rows have a partner")
    assert matched >= 0.97 * total
