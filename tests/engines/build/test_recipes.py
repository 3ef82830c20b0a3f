"""Which settings an engine is built with: the user's, then its file's, then the defaults."""

from dataclasses import replace

import pytest

from yoloserve.engines.build.cache import recipe_for
from yoloserve.engines.loaders.engine_file import Bundle, Manifest, write_bundle
from yoloserve.engines.loaders.onnx.file import export_onnx
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.plugins.cuda import Gpu
from yoloserve.service import Detector
from yoloserve.service.settings import Settings

pytestmark = pytest.mark.usefixtures("trt")

GPU = Gpu(index=0, name="any", capability=(8, 9), memory=24 << 30)


@pytest.fixture(scope="module")
def stored(blobs, tmp_path_factory, trt):
    """A model whose `.engine` file differs from the defaults in every setting."""
    model, path = load_model(blobs), tmp_path_factory.mktemp("stored") / "blobs.engine"
    recipe = recipe_for(model, Options(precision="fp32", plugins="none", max_batch=2), GPU)
    manifest = Manifest(name="b", recipe=recipe, precision="fp32", plugins=(), error=0, batches=())
    write_bundle(path, Bundle(manifest, {}), graph=export_onnx(model, keep_plugins=True))
    return load_model(path)


def settings_of(model, options):
    recipe = recipe_for(model, options, GPU)
    return recipe.precision, recipe.plugins, recipe.batches[-1]


@pytest.mark.parametrize("way", ["option", "variable"])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("fp32", "none", 2)),
        ({"precision": "fp16"}, ("fp16", "none", 2)),
        ({"plugins": "auto"}, ("fp32", "auto", 2)),
        ({"max_batch": 16}, ("fp32", "none", 16)),
    ],
)
def test_a_choice_overrides_only_that_setting_of_a_file(stored, monkeypatch, way, given, expected):
    if way == "variable":
        for name, value in given.items():
            monkeypatch.setenv(f"YOLOSERVE_{name.upper()}", str(value))
    settings = Settings.given(**given) if way == "option" else Settings.given(precision=None)
    assert settings_of(stored, settings.options) == expected
    monkeypatch.undo()
    in_a_replica = Settings.given(**settings.for_replicas())
    assert settings_of(stored, in_a_replica.options) == expected


@pytest.mark.parametrize(("given", "expected"), [({}, "fp32"), ({"precision": "fp16"}, "fp16")])
def test_a_detector_overrides_a_file_only_when_asked(stored, monkeypatch, given, expected):
    from yoloserve.service import detector

    seen, pipeline = [], detector.LocalPipeline

    def spy(model, backend, options):
        seen.append(settings_of(model, options))
        return pipeline(model, backend, options)

    monkeypatch.setattr(detector, "LocalPipeline", spy)
    Detector(stored.files[0], backend="cpu", **given).close()
    assert seen == [(expected, "none", 2)]


def test_other_models_get_the_defaults(blobs):
    assert settings_of(load_model(blobs), Settings.given().options) == ("fp16", "auto", 16)


@pytest.mark.parametrize(
    ("gibibytes", "side", "batches"),
    [
        (80, 608, (1, 4, 8, 16)),
        (80, 1280, (1, 4)),
        (8, 608, (1, 4, 8, 16)),
        (6, 608, (1, 4, 8, 11)),
        (4, 608, (1, 4, 5)),
        (2, 608, (1,)),
    ],
)
def test_the_default_batch_follows_the_gpus_memory(blobs, gibibytes, side, batches):
    model, gpu = load_model(blobs, size=(side, side)), replace(GPU, memory=gibibytes << 30)
    assert recipe_for(model, Options(), gpu).batches == batches
    assert recipe_for(model, Options(max_batch=32), gpu).batches[-1] == 32


@pytest.mark.parametrize(
    ("parameters", "side", "gibibytes", "backend", "largest"),
    [
        (6e6, 416, 80, "fused", 32),  # yolov4-tiny
        (3.2e6, 640, 8, "fused", 32),  # YOLOv8n
        (3.2e6, 640, 6, "fused", 10),
        (1e6, 1280, 80, "fused", 4),
        (64e6, 416, 80, "fused", 24),  # yolov4
        (64e6, 608, 6, "fused", 11),
        (6e6, 416, 80, "tensorrt", 16),
    ],
)
def test_the_batch_suits_model_and_memory(blobs, parameters, side, gibibytes, backend, largest):
    model = replace(load_model(blobs, size=(side, side)), parameters=parameters)
    assert Options().batches(model, gibibytes << 30, backend)[-1] == largest
