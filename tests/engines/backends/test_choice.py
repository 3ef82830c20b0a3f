"""Which backend `auto` takes, on machines that the tests make up."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.foreign import write_detector
from yoloserve.engines.backends import choice
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.errors import EngineError, UnsupportedModel
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.plugins.cuda import Gpu

TENSORRT_ENGINE = Path(__file__).parents[2] / "promises/stored/format1.engine"
BOTH = ("fused", "tensorrt")


@pytest.fixture
def machine(monkeypatch):
    def make(capability, installed):
        def finder(name, found):
            def find():
                if name not in installed:
                    raise EngineError(f"no {name}")
                return found

            return find

        monkeypatch.setattr(choice.cuda, "gpus", lambda: [Gpu(0, "GPU", capability, 8 << 30)])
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
        ((7, 5), ["fused"], "cpu", "need 8.0; no tensorrt"),
    ],
)
def test_auto_says_why(machine, capability, installed, name, reason):
    machine(capability, installed)
    backend = choose_backend("auto")
    assert (backend.name, reason in backend.reason) == (name, True)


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
