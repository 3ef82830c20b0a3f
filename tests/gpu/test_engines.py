"""Whole engines on a real GPU, against the CPU and against Darknet."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from tests.support.foreign import write_detector
from tests.support.models import encode
from tests.support.parity import partnered, rows_of
from tests.support.server import Server
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.backends.tensorrt.probe import takes_plugins
from yoloserve.engines.build import attempts as building
from yoloserve.engines.build.cache import load_or_build, recipe_for
from yoloserve.engines.build.comparison import LIMIT, probe_pictures
from yoloserve.engines.build.loading import load_runners, prepare_engine
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.plugins.cuda import Stream
from yoloserve.plugins.errors import OutOfGpuMemory
from yoloserve.service import Detector

pytestmark = pytest.mark.usefixtures("gpu", "trt")


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    return write_detector(tmp_path_factory.mktemp("foreign") / "foreign.onnx")


def check_engine(gpu, model, options):
    """The engine is built in a child process, loaded in this one, and run from a third thread."""
    loaded = load_runners(model, options, gpu, 1, Fallbacks(model.name))
    pictures = 1 - probe_pictures(model)
    with loaded.runners[0] as runner, ThreadPoolExecutor(1) as pool:
        predictions = pool.submit(runner.run, pictures).result()
    with CpuRunner(model, 1) as cpu:
        tolerance = 0.02 if options.precision == "fp16" else 1e-3
        np.testing.assert_allclose(predictions, cpu.run(pictures), atol=tolerance)
    assert loaded.precision == options.precision
    assert load_or_build(model, recipe_for(model, options, gpu)).manifest.error < LIMIT
    return loaded


@contextmanager
def only_free(gpu, mebibytes):
    """Holds the rest of the GPU's memory."""
    gpu.activate()
    with Stream() as stream:
        while (excess := gpu.free_memory() - (mebibytes << 20)) > 64 << 20:
            stream.empty((min(excess, 4 << 30),), np.uint8)
            stream.wait()
        yield


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("source", ["blobs", "foreign"])
def test_engines_without_plugins_agree_with_the_cpu(gpu, request, source, precision):
    model = load_model(request.getfixturevalue(source))
    assert check_engine(gpu, model, Options(precision, "none", 2)).plugins == ()


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize(("source", "count"), [("blobs", 2), ("foreign", 4)])
def test_engines_with_all_plugins_agree_with_the_cpu(gpu, trt, request, source, count, precision):
    if not takes_plugins():
        pytest.skip(f"TensorRT {trt.__version__} takes no plugins")
    model = load_model(request.getfixturevalue(source))
    assert len(check_engine(gpu, model, Options(precision, "all", 2)).plugins) == count


def test_an_engine_that_disagrees_is_never_served(gpu, blobs, monkeypatch, caplog):
    lower = building.lower

    def swap_colours(model, attempt):
        network, outputs = lower(model, attempt)
        flipped = {k: v[:, ::-1] for k, v in network.constants.items() if v.shape == (3, 3, 1, 1)}
        return replace(network, constants={**network.constants, **flipped}), outputs

    monkeypatch.setattr(building, "lower", swap_colours)
    model = load_model(blobs)
    with caplog.at_level(logging.INFO), pytest.raises(EngineError, match="differs from the CPU"):
        building.build(model, recipe_for(model, Options(max_batch=1), gpu))
    assert "trying FP32 without plugins" in caplog.text


def test_runners_take_a_smaller_batch_on_a_crowded_gpu(gpu, blobs):
    """The inputs alone of two runners take 768 MiB at a batch of 16."""
    model, options = load_model(blobs, size=(2048, 2048)), Options(plugins="none", max_batch=16)

    def load():
        fallbacks = Fallbacks(model.name)
        loaded = load_runners(model, options, gpu, 2, fallbacks)
        with loaded.runners[0] as runner, loaded.runners[1]:
            assert np.isfinite(runner.run(np.zeros((1, *model.input_shape), "f4"))).all()
        return loaded.precision, runner.batch_sizes[-1], [f.kind for f in fallbacks.so_far()]

    assert load() == ("fp16", 16, [])
    with only_free(gpu, 700):
        precision, largest, kinds = load()
    assert (precision, kinds) == ("fp16", ["smaller_batch"]) and largest < 16
    assert load() == ("fp16", 16, [])


def test_a_build_on_a_full_gpu_caches_nothing(gpu, blobs, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("YOLOSERVE_CACHE_DIR", str(tmp_path))
    caplog.set_level(logging.INFO)
    model, options = load_model(blobs), Options(plugins="none", max_batch=4)
    with only_free(gpu, 64), pytest.raises(OutOfGpuMemory, match="even a batch of 1"):
        prepare_engine(model, options, gpu, Fallbacks(model.name))
    assert "trying" not in caplog.text
    assert list(tmp_path.rglob("*.engine")) == []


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
    kinds = [fallback["kind"] for fallback in model["fallbacks"]]
    assert kinds == ([] if takes_plugins() else ["no_plugins"])
    found = [rows_of(reply.json()["images"][0]) for reply in replies]
    matched, total = sum(map(partnered, answers.values(), found)), sum(map(len, answers.values()))
    print(f"{matched} of {total} detections have a partner")
    assert matched >= 0.97 * total
