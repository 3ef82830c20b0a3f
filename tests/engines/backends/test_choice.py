"""Which backend `auto` takes, on machines that the tests make up."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.blocks import write_blocks
from tests.support.foreign import write_detector
from yoloserve.engines.backends import choice
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.errors import BackendFailed, EngineError, UnsupportedModel
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.plugins.cuda import Gpu
from yoloserve.service.cli import doctor

TENSORRT_ENGINE = Path(__file__).parents[2] / "promises/stored/format1.engine"
BOTH = ("fused", "tensorrt")


@pytest.fixture
def machine(monkeypatch):
    def make(capability, installed, *more):
        def finder(name, found):
            def find():
                if name not in installed:
                    raise EngineError(f"no {name}")
                return found

            return find

        gpus = [Gpu(i, f"GPU{i}", one, 8 << 30) for i, one in enumerate([capability, *more])]
        monkeypatch.setattr(choice.cuda, "gpus", lambda: gpus)
        monkeypatch.setattr(choice, "triton_version", finder("fused", "3.9.0"))
        monkeypatch.setattr(choice, "tensorrt", finder("tensorrt", SimpleNamespace(__version__=11)))

    return make


@pytest.mark.parametrize(
    ("capability", "installed", "name", "reason"),
    [
        ((9, 0), BOTH, "fused", "measured faster"),
        ((8, 9), BOTH, "tensorrt", "has not been measured"),
        ((8, 9), ["fused"], "fused", "Triton 3.9"),
        ((9, 0), ["tensorrt"], "tensorrt", "TensorRT 11"),
        ((7, 5), BOTH, "tensorrt", "TensorRT 11"),
        ((7, 5), ["fused"], "cpu", "too old: the fused backend needs 8.0; no tensorrt"),
        ((7, 0), BOTH, "cpu", "GPU0 (compute capability 7.0) is too old: TensorRT needs 7.5"),
    ],
)
def test_auto_says_why(machine, capability, installed, name, reason):
    machine(capability, installed)
    backend = choose_backend("auto")
    assert (backend.name, reason in backend.reason) == (name, True)


@pytest.mark.parametrize(
    ("old", "new", "installed", "name"),
    [((6, 1), (8, 9), BOTH, "tensorrt"), ((7, 5), (9, 0), BOTH, "fused")],
)
def test_an_old_card_beside_a_new_one_is_left_out(machine, old, new, installed, name):
    machine(old, installed, new)
    backend = choose_backend("auto")
    assert (backend.name, "left out GPU0" in backend.reason) == (name, True)
    assert [gpu.index for gpu in (*backend.gpus, *backend.alternative.gpus)] == [1, 1]


def failing_on(*names):
    def work(backend):
        if backend.name in names:
            raise BackendFailed(f"{backend.name} differs from the CPU")
        return backend.name

    return work


@pytest.mark.parametrize(
    ("capability", "first", "second"), [((9, 0), *BOTH), ((8, 9), *reversed(BOTH))]
)
def test_auto_tries_the_other_gpu_backend_and_says_so(machine, blobs, capability, first, second):
    machine(capability, BOTH)
    model, fallbacks = load_model(blobs), Fallbacks("blobs")
    auto = choose_backend("auto").for_model(model, Options())
    assert auto.with_failover(failing_on(first), fallbacks) == second
    (fallback,) = fallbacks.so_far()
    assert fallback.kind == f"{first}_failed"
    assert fallback.reason.endswith(f"takes over, after this failure: {first} differs from the CPU")
    with pytest.raises(EngineError, match=f"^{second} differs"):
        auto.with_failover(failing_on(*BOTH), fallbacks)
    for only, options in [(first, Options()), ("auto", Options(precision="fp32"))]:
        backend = choose_backend(only).for_model(model, options)
        with pytest.raises(EngineError, match="another --backend"):
            backend.with_failover(failing_on(backend.name), fallbacks)


def test_doctor_names_what_each_card_lacks(monkeypatch, capsys):
    gpus = [
        Gpu(0, "P4", (6, 1), 8 << 30),
        Gpu(1, "A10-4Q", (8, 6), 4 << 30, has_memory_pools=False),
        Gpu(2, "B200", (10, 0), 180 << 30),
    ]
    monkeypatch.setattr(choice.cuda, "gpus", lambda: gpus)
    monkeypatch.setattr(doctor, "CHECKS", {"GPU": doctor.CHECKS["GPU"]})
    doctor.doctor()
    printed = " ".join(capsys.readouterr().out.split())
    assert "8 GiB; too old for the fused backend, which needs 8.0; too old for TensorRT" in printed
    assert "A10-4Q (compute capability 8.6), 4 GiB; no memory pools" in printed
    assert "180 GiB; fused leaves out tiles of over 512 tensor-memory columns" in printed


def test_released_uses_keep_tensorrt(machine, blobs, tmp_path):
    machine((9, 0), BOTH)
    auto, model = choose_backend("auto"), load_model(blobs)
    assert auto.for_model(model, Options()).name == "fused"
    for other, options in [
        (model, Options(plugins="all")),
        (model, Options(precision="fp32")),
        (load_model(TENSORRT_ENGINE), Options()),
        (load_model(write_detector(tmp_path / "foreign.onnx")), Options()),
    ]:
        assert auto.for_model(other, options).name == "tensorrt"


def test_another_family_runs_fused_unless_its_graph_cannot(machine, tmp_path, caplog):
    machine((9, 0), BOTH)
    auto = choose_backend("auto")
    assert auto.for_model(load_model(write_blocks(tmp_path, "11")), Options()).name == "fused"
    other = load_model(write_blocks(tmp_path, "11", softmax_axis=2))
    with caplog.at_level("INFO"):
        assert auto.for_model(other, Options()).name == "tensorrt"
    assert "lacks the operators MatMul, Softmax, Split, Transpose" in caplog.text


def test_what_fused_cannot_do_is_refused_or_goes_to_the_cpu_with_a_warning(
    machine, blobs, caplog, monkeypatch
):
    machine((9, 0), ["fused"])
    model, options = load_model(blobs), Options(precision="fp32")
    with pytest.raises(UnsupportedModel, match="no FP32"):
        choose_backend("fused").for_model(model, options)
    assert choose_backend("auto").for_model(model, options).name == "cpu"
    assert "backend cpu, as the fused backend has no FP32" in caplog.text
    stored = load_model(TENSORRT_ENGINE)
    assert choose_backend("auto").for_model(stored, Options()).name == "fused"
    monkeypatch.setattr(choice, "own_recipe", lambda _: SimpleNamespace(precision="fp32"))
    assert choose_backend("auto").for_model(stored, Options()).name == "cpu"
