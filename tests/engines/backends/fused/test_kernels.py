"""The real kernels with no GPU: interpreted against ONNX Runtime, and compiled for each GPU."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.blocks import KINDS, write_blocks
from tests.support.int8 import quantized, write_quantized
from tests.support.models import blob_picture
from tests.support.server import run
from tests.support.zoo import MODELS, write_zoo_model
from yoloserve.engines.backends.fused.calls import Layout
from yoloserve.engines.backends.fused.compiler import compile_kernel
from yoloserve.engines.backends.fused.hopper import calls as hopper
from yoloserve.engines.backends.fused.planner import plan_model
from yoloserve.engines.backends.fused.planner.steps import Attend, Chain, Decode
from yoloserve.engines.backends.fused.requirements import CAPABILITIES
from yoloserve.engines.backends.fused.tiles import candidates
from yoloserve.engines.backends.fused.weights import Weights
from yoloserve.engines.loaders.sources import load_model
from yoloserve.plugins.cuda import Gpu
from yoloserve.service import Detector

pytestmark = pytest.mark.slow

pytest.importorskip("triton", reason="needs the extra `fused`")

LEAST_SHARED_MEMORY = 99 << 10  # that a block can have, of any compute capability from 8.0


@pytest.mark.parametrize("name", MODELS)
def test_the_kernels_agree_with_the_cpu(tmp_path, name):
    cfg = write_zoo_model(tmp_path, name)
    int8 = write_quantized(
        load_model(cfg), tmp_path / "a.onnx", is_mixed=name not in ("stages", "csp")
    )
    command = [sys.executable, "-m", "tests.support.interpreter", cfg, int8]
    errors = subprocess.check_output(command, cwd=Path(__file__).parents[4], timeout=600)
    in_fp16, in_int8 = map(float, errors.split())
    assert in_fp16 < 0.004
    assert in_int8 < 0.06  # a few values round the other way, after the first layer's FP16


def test_the_newer_families_heads_and_predictions_agree_with_the_cpu(tmp_path):
    files = [write_blocks(tmp_path, kind) for kind in KINDS]
    int8 = write_quantized(load_model(files[0]), tmp_path / "a.onnx")
    command = [sys.executable, "-m", "tests.support.interpreter", *files, int8]
    errors = subprocess.check_output(command, cwd=Path(__file__).parents[4], timeout=600)
    *in_fp16, in_int8 = map(float, errors.split())
    assert [error < 0.005 for error in in_fp16] == [True] * len(KINDS), in_fp16
    assert in_int8 < 0.1


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_attention_and_decoding_compile_and_fit(tmp_path, monkeypatch, capability):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    gpu = Gpu(0, "any", tuple(map(int, capability.split("."))), 0, LEAST_SHARED_MEMORY)
    compiled = []
    for kind in KINDS if capability == "9.0" else KINDS[:1]:
        plan = plan_model(load_model(write_blocks(tmp_path, kind)))
        layout = Layout(plan, Weights(plan), 1)
        for index, step in enumerate(plan.steps):
            if isinstance(step, Attend | Decode):
                call = layout.call(index, candidates(step)[0], range(1))
                compiled.append(compile_kernel(call, gpu.capability))
    assert {kernel.name for kernel in compiled} == {"attend", "decode"}
    assert all(kernel.fits(gpu) for kernel in compiled)


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)])
def test_int8_chains_compile(tmp_path, monkeypatch, capability):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    plan = plan_model(quantized(load_model(write_zoo_model(tmp_path, "stages"))))
    gpu = SimpleNamespace(capability=capability, multiprocessors=132)
    tile = (hopper.candidates(plan.steps[1], gpu) or candidates(plan.steps[1]))[0]
    kernel = compile_kernel(Layout(plan, Weights(plan), 1).call(1, tile, range(1)), capability)
    assert kernel.cubin.startswith(b"\x7fELF")
    assert isinstance(tile, hopper.HopperTile) or kernel.shared_bytes <= LEAST_SHARED_MEMORY


def test_hopper_takes_a_csp_stages_shortcut_and_route_in_int8(tmp_path):
    plan = plan_model(quantized(load_model(write_zoo_model(tmp_path, "csp"))))
    gpu = SimpleNamespace(capability=hopper.CAPABILITY, multiprocessors=132)
    links = [link for step in plan.steps if hopper.candidates(step, gpu) for link in step.links]
    assert any(link.shortcut for link in links)
    assert any(link.joined for link in links)


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_each_kind_of_kernel_compiles_and_fits(tmp_path, monkeypatch, capability):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    calls = {}
    for name in ("stages", "moves"):
        plan = plan_model(load_model(write_zoo_model(tmp_path, name)))
        layout = Layout(plan, Weights(plan), 1)
        for index, step in enumerate(plan.steps):
            call = layout.call(index, candidates(step)[0], range(1))
            is_wide = isinstance(step, Chain) and step.output.channels > 128
            joins = isinstance(step, Chain) and any(link.joined for link in step.links)
            calls.setdefault((call.kernel, is_wide, joins), call)
    assert len(calls) == 6
    gpu = Gpu(0, "any", tuple(map(int, capability.split("."))), 0, LEAST_SHARED_MEMORY)
    for call in calls.values():
        kernel = compile_kernel(call, gpu.capability)
        assert kernel.cubin.startswith(b"\x7fELF")
        assert kernel.fits(gpu)


@pytest.mark.parametrize("capability", [(8, 6), (9, 0)])
def test_a_convolution_stores_each_result_once(tmp_path, monkeypatch, capability):
    """A second store changes no answer, so only the machine code shows it."""
    from triton.tools.disasm import get_sass

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    plan = plan_model(load_model(write_zoo_model(tmp_path, "stages")))
    index, step = next(
        (index, step)
        for index, step in enumerate(plan.steps)
        if isinstance(step, Chain) and len(step.links) == 1 and step.output.channels >= 128
    )
    tile = candidates(step)[0]
    kernel = compile_kernel(Layout(plan, Weights(plan), 1).call(index, tile, range(1)), capability)
    stored_bytes = 16 * kernel.threads * get_sass(kernel.cubin).count("STG.E.128")
    assert stored_bytes == 2 * tile.rows * tile.columns


def test_a_kernel_that_wants_too_much_tensor_memory_does_not_fit(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    plan = plan_model(load_model(write_zoo_model(tmp_path, "stages")))
    call = Layout(plan, Weights(plan), 1).call(1, candidates(plan.steps[1])[0], range(1))
    kernel, gpu = compile_kernel(call, (10, 0)), Gpu(0, "B200", (10, 0), 0, 227 << 10)
    assert kernel.tensor_memory > 0 and kernel.fits(gpu)
    assert not kernel.model_copy(update={"tensor_memory": 1024}).fits(gpu)


def test_build_writes_a_file_that_serves_alone_and_is_cached(blobs, tmp_path, monkeypatch):
    (temporary := tmp_path / ("longer than a socket's path " * 4)).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    file = tmp_path / "blobs.engine"
    options = ("--backend", "fused", "--compute-capability", "8.6", "--json")
    first, again = (run("build", "--model", blobs, *options, "-o", file) for _ in range(2))
    facts = json.loads(first.stdout)
    assert (facts["backend"], facts["batch_sizes"]) == ("fused", [1, 2, 4, 8, 12, 16, 24, 32])
    assert "Compiling kernels" in first.stderr
    assert "building" not in again.stderr
    with Detector(file, backend="cpu") as detector:
        assert [found.label for found in detector.detect(blob_picture((1, 2, 1))).detections] == [
            "green"
        ]
