"""The fused backend on a real GPU, against the CPU and against Darknet."""

import json
import logging
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.int8 import noise, quantized
from tests.support.models import ANSWERED_CFGS, blob_picture, encode, write_stock_model
from tests.support.parity import partnered, rows_of
from tests.support.server import run
from tests.support.zoo import MODELS, write_zoo_model
from yoloserve.engines.backends import choice
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.backends.fused import builder
from yoloserve.engines.backends.fused.hopper import calls as hopper
from yoloserve.engines.backends.fused.planner import plan_model
from yoloserve.engines.backends.fused.runner import FusedRunner, LoadedProgram
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.build import attempts, fused
from yoloserve.engines.build.comparison import Reference
from yoloserve.engines.build.loading import load_runners
from yoloserve.engines.errors import Disagreement, EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.plugins.cuda import streams
from yoloserve.service import Detector

pytestmark = pytest.mark.usefixtures("fused_gpu")

STOCK_CFGS = [*ANSWERED_CFGS, "yolov4-sam-mish-csp-reorg-bfm", "yolov7x"]


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_layer_agrees_with_the_cpu_at_odd_sizes_and_batches(gpu, tmp_path, name):
    model = load_model(write_zoo_model(tmp_path, name))
    loaded = load_runners(model, Options(max_batch=5), gpu, 1, Fallbacks(name), backend="fused")
    images = np.random.default_rng(0).random((5, *model.input_shape), np.float32)
    with loaded.runners[0] as runner, CpuRunner(model, 1) as cpu:
        for count in (5, 1, 3):
            outputs = runner.outputs(images[:count])[:-1], cpu.outputs(images[:count])[:-1]
            for ours, theirs in zip(*outputs, strict=True):
                np.testing.assert_allclose(ours, theirs, atol=0.004 * np.abs(theirs).max())


@pytest.mark.slow
@pytest.mark.parametrize("name", STOCK_CFGS)
def test_stock_cfgs_agree_with_the_cpu(gpu, shared, tmp_path, name):
    cfg = write_stock_model(shared, tmp_path, name)
    model = load_model(cfg, size=(320, 192))
    loaded = load_runners(model, Options(max_batch=2), gpu, 1, Fallbacks(name), backend="fused")
    with loaded.runners[0] as runner:
        error = Reference.of(model).error_of(runner, batch=2)
    cfg.with_suffix(".weights").unlink()
    print(f"{name} differs from the CPU by {error:.2%}")
    assert error < 0.03


@pytest.mark.parametrize("precision", ["fp16", "int8", "mixed"])
@pytest.mark.parametrize(
    ("name", "hopper_tile"),
    [
        *((name, None) for name in ("stages", "csp", "windows", "moves")),
        *((name, tile) for name in ("stages", "csp", "windows") for tile in (0, -1)),
    ],
)
def test_each_kernel_agrees_with_the_cpu(gpu, tmp_path, monkeypatch, name, hopper_tile, precision):
    """The portable kernels, then Hopper's largest and smallest tile. The tuner would keep one."""
    model, limit = load_model(write_zoo_model(tmp_path, name)), 0.004
    if precision != "fp16":
        model, limit = quantized(model, precision == "mixed"), 0.06
    if hopper_tile is not None:
        if gpu.capability != hopper.CAPABILITY:
            pytest.skip("needs a Hopper GPU")
        portable = builder.candidates

        def one_tile(step):
            tiles = hopper.candidates(step, gpu)
            return [tiles[hopper_tile]] if tiles else portable(step)

        monkeypatch.setattr(builder, "candidates", one_tile)
    members = builder.Builder(plan_model(model), [3], lambda *_: None).build_untimed(gpu.capability)
    images = noise(model, 3)
    program = LoadedProgram.from_members(gpu, members, [3])
    with FusedRunner(program, model.output.heads) as runner, CpuRunner(model, 1) as cpu:
        raw = runner.outputs(images)[:-1], cpu.outputs(images)[:-1]
        for ours, theirs in zip(*raw, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=limit * np.abs(theirs).max())


def test_int8_passes_its_guard_on_the_gpu(shared, tiny, caplog):
    options = {"precision": "int8", "calibration": shared / "data/coco/images"}
    with caplog.at_level(logging.INFO), Detector(tiny, backend="fused", **options) as detector:
        found = detector.detect(shared / "data/photos/dog.jpg").detections
    assert "on backend fused" in caplog.text
    assert {"dog", "bicycle"} <= {one.label for one in found}


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1-xl"])
def test_trained_models_give_darknets_answers(shared, name):
    answers = json.loads((shared / f"expected/{name}.json").read_text())["images"]
    with Detector(shared / f"data/models/{name}.cfg", backend="fused") as detector:
        found = [rows_of(detector.detect(shared / photo)) for photo in answers]
    matched, total = sum(map(partnered, answers.values(), found)), sum(map(len, answers.values()))
    print(f"{name}: {matched} of {total} rows have a partner")
    assert matched >= 0.98 * total


def test_a_program_that_disagrees_is_never_served(blobs, tmp_path, monkeypatch, caplog):
    def swap_colours(model):
        plan = plan_model(model)
        first = plan.steps[-1].links[0]
        first.kernel = first.kernel[:, ::-1]
        return plan

    monkeypatch.setenv("YOLOSERVE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(fused, "plan_model", swap_colours)
    with pytest.raises(EngineError, match="differs from the CPU"):
        Detector(blobs, backend="fused")
    assert not list(tmp_path.rglob("*.engine"))
    auto = choose_backend("auto")
    if auto.name == "fused" and auto.alternative.gpus:
        with Detector(blobs) as detector:
            assert detector.detect(blob_picture((0, 1, 1))).detections[0].label == "red"
        assert "TensorRT takes over" in caplog.text


def test_fused_takes_over_from_a_tensorrt_that_disagrees(trt, blobs, monkeypatch, caplog):
    def disagree(error):
        raise Disagreement("it differs from the CPU")

    monkeypatch.setattr(choice, "FUSED_IS_FASTER", set())
    monkeypatch.setattr(attempts, "require_agreement", disagree)
    with Detector(blobs) as detector:
        assert detector.detect(blob_picture((0, 1, 1))).detections[0].label == "red"
    assert "the fused backend takes over" in caplog.text


def test_a_gpu_without_memory_pools_gives_the_same_answers(blobs, monkeypatch):
    photo = encode(blob_picture((0, 1, 1)))
    with Detector(blobs, backend="fused") as detector:
        expected = detector.detect(photo).detections
    # What `cuda.core` gives a device that has no pools.
    from cuda.core._memory._synchronous_memory_resource import _SynchronousMemoryResource

    class Device:
        def __init__(self, index):
            self._real, self.device_id = real.Device(index), index
            self.create_stream = self._real.create_stream
            self.memory_resource = _SynchronousMemoryResource(index)

    real = streams.core()
    lacking = SimpleNamespace(**{name: getattr(real, name) for name in dir(real)})
    lacking.Device, lacking.DeviceMemoryResource = Device, None
    monkeypatch.setattr(streams, "core", lambda: lacking)
    monkeypatch.setattr(streams, "has_memory_pools", lambda index: False)
    with Detector(blobs, backend="fused") as detector:
        assert detector.detect(photo).detections == expected != []


def test_builds_file_is_checked_and_served_without_compiling(blobs, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("YOLOSERVE_CACHE_DIR", str(cache := tmp_path / "cache"))
    file = tmp_path / "blobs.engine"
    assert run("build", "--model", blobs, "--backend", "fused", "-o", file).returncode == 0
    shutil.rmtree(cache)
    with caplog.at_level(logging.INFO), Detector(file) as detector:
        (found,) = detector.detect(blob_picture((1, 2, 1))).detections
    assert (found.label, "the file's own is yet to be checked" in caplog.text) == ("green", True)
    assert not (cache / "kernels").exists()
