"""The fused backend's attention, decoding and views of channels on a real GPU, against the CPU."""

import pytest

from tests.support.blocks import columns, worst_error, write_blocks
from tests.support.int8 import noise, quantized
from yoloserve.engines.backends.fused import builder
from yoloserve.engines.backends.fused.hopper import calls as hopper
from yoloserve.engines.backends.fused.planner import plan_model
from yoloserve.engines.backends.fused.planner.steps import Chain
from yoloserve.engines.backends.fused.runner import FusedRunner, LoadedProgram
from yoloserve.engines.backends.fused.tiles import candidates
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.build.loading import load_runners
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options

pytestmark = pytest.mark.usefixtures("fused_gpu")


def errors_of(runner, model, images):
    """Of the raw heads, and of the predictions."""
    with CpuRunner(model, 1) as cpu:
        ours, theirs = runner.outputs(images), cpu.outputs(images)
    raw = worst_error(ours[:-1], theirs[:-1])
    return raw, worst_error(columns(ours[-1]), columns(theirs[-1]))


@pytest.mark.parametrize(
    ("kind", "tile", "is_int8"),
    [("26", 0, False), ("26", -1, False), ("11", -1, False), ("11", 0, True)],
)
def test_the_first_and_the_last_tiles_agree_with_the_cpu(
    gpu, tmp_path, monkeypatch, kind, tile, is_int8
):
    """The tuner would keep only one. A convolution takes Hopper's kernel wherever it can."""

    def one_tile(step):
        if own := hopper.candidates(step, gpu):
            return [own[tile]]
        return [candidates(step)[0 if isinstance(step, Chain) else tile]]

    monkeypatch.setattr(builder, "candidates", one_tile)
    model = load_model(write_blocks(tmp_path, kind))
    model = quantized(model) if is_int8 else model
    members = builder.Builder(plan_model(model), [3], lambda *_: None).build_untimed(gpu.capability)
    with FusedRunner(LoadedProgram.from_members(gpu, members, [3]), model.output.heads) as runner:
        errors = errors_of(runner, model, noise(model, 3))
    print(kind, errors)
    assert all(error < (0.15 if is_int8 else 0.01) for error in errors), errors


def test_a_tuned_program_passes_the_start_up_comparison_and_agrees_at_each_batch(gpu, tmp_path):
    model = load_model(write_blocks(tmp_path, "yolox"))
    loaded = load_runners(model, Options(max_batch=5), gpu, 1, Fallbacks("x"), backend="fused")
    with loaded.runners[0] as runner:
        for count in (5, 1, 3):
            errors = errors_of(runner, model, noise(model, count, seed=count))
            assert all(error < 0.01 for error in errors), errors
