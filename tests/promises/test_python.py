"""The public Python names and their signatures."""

import dataclasses
import inspect

import numpy as np
import PIL.Image
import pytest

import yoloserve.plugins
import yoloserve.service
from tests.promises.support import PICTURE
from tests.support.models import blob_picture
from yoloserve.plugins import register
from yoloserve.service import Box, Detection, Detector, Result

NO_DEFAULT = inspect.Parameter.empty
QUERY = {
    "confidence": 0.25,
    "class_confidence": None,
    "iou": 0.45,
    "agnostic": False,
    "classes": None,
    "max_detections": 300,
    "tile": None,
    "overlap": 0.2,
}
# Parameters with their defaults: those that may be given in order, then those given by name.
SIGNATURES = {
    Detector: (
        {"model": "yolov4-tiny"},
        dict.fromkeys(["cfg", "names", "size", "calibration", "min_agreement"])
        | {"backend": "auto", "precision": "fp16"},
    ),
    Detector.detect: ({"self": NO_DEFAULT, "image": NO_DEFAULT}, QUERY),
    Detector.track: (
        {"self": NO_DEFAULT, "source": NO_DEFAULT},
        QUERY | {"lines": None, "zones": None},
    ),
    Detector.close: ({"self": NO_DEFAULT}, {}),
    Box: ({"x1": NO_DEFAULT, "y1": NO_DEFAULT, "x2": NO_DEFAULT, "y2": NO_DEFAULT}, {}),
    Detection: (
        {"label": NO_DEFAULT, "class_id": NO_DEFAULT, "confidence": NO_DEFAULT, "box": NO_DEFAULT},
        {},
    ),
    Result: ({"width": NO_DEFAULT, "height": NO_DEFAULT, "detections": NO_DEFAULT}, {}),
    register: ({"trt": None}, {}),
}
PLUGINS = {
    "Mish_TRT": {"threshold": "FLOAT32"},
    "YoloLayer_TRT": {
        "yoloWidth": "INT32",
        "yoloHeight": "INT32",
        "numAnchors": "INT32",
        "numClasses": "INT32",
        "inputMultiplier": "INT32",
        "anchors": "FLOAT32",
        "scaleXY": "FLOAT32",
        "newCoords": "INT32",
        "allClasses": "INT32",
        "channelsLast": "INT32",
    },
    "InstanceNormalization_TRT": {"epsilon": "FLOAT32", "scales": "FLOAT32", "bias": "FLOAT32"},
    "GroupNormalization_TRT": {"num_groups": "INT32", "epsilon": "FLOAT32"},
    "ScatterND": {"output_shape": "INT32", "index_shape": "INT32"},
}
# The fields that a plugin cannot do without.
NEEDED = {
    "YoloLayer_TRT": {
        "yoloWidth": [6],
        "yoloHeight": [4],
        "numAnchors": [1],
        "numClasses": [3],
        "inputMultiplier": [32],
        "anchors": [32, 32],
    },
    "InstanceNormalization_TRT": {"scales": [1], "bias": [0]},
    "GroupNormalization_TRT": {"num_groups": [2]},
}


def test_star_imports_give_the_names():
    assert set(yoloserve.service.__all__) >= {"Box", "Detection", "Detector", "Result"}
    assert set(yoloserve.plugins.__all__) >= {"register"}


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda function: function.__qualname__)
def test_released_calls_still_fit(function):
    ordered, named = SIGNATURES[function]
    signature, released = inspect.signature(function), ordered | named
    assert list(signature.bind(*ordered).arguments) == list(ordered)
    signature.bind(**released)
    for name, default in released.items():
        assert default is NO_DEFAULT or signature.parameters[name].default == default, name


def test_a_detector_takes_each_kind_of_image(blobs, tmp_path):
    (file := tmp_path / "a.png").write_bytes(PICTURE)
    with Detector(str(blobs), backend="cpu") as detector:
        assert detector.labels == ("red", "green", "blue")
        result = detector.detect(blob_picture((1, 2, 1)))
        for image in (file, str(file), PICTURE, bytearray(PICTURE), memoryview(PICTURE)):
            assert detector.detect(image) == result
        assert detector.detect([file, PIL.Image.fromarray(blob_picture((1, 2, 1)))]) == [result] * 2
        assert detector.detect(file, class_confidence={"green": 0.999}).detections == []
        assert detector.detect(np.zeros((128, 192), np.uint8)).detections == []
        assert detector.detect(file, classes=["red", 1], max_detections=None) == result
        assert detector.detect(file, classes=["red", 2]).detections == []

    assert isinstance(result, Result) and isinstance(result.detections, list)
    (found,) = result.detections
    assert isinstance(found, Detection) and isinstance(found.box, Box)
    assert (result.width, result.height, found.label, found.class_id) == (192, 128, "green", 1)
    assert found.confidence == pytest.approx(0.992, abs=1e-3)
    corners = {"x1": 64, "y1": 32, "x2": 96, "y2": 64}
    for box in (vars(found.box), dataclasses.asdict(result)["detections"][0]["box"]):
        assert {name: round(box[name]) for name in corners} == corners
    assert found in {found}
    assert result.boxes.round().tolist() == [list(corners.values())]
    assert (result.class_ids.tolist(), result.truncated) == ([1], False)
    assert result.scores.tolist() == pytest.approx([found.confidence])


def test_a_detector_takes_names_and_a_size(blobs, tmp_path):
    (names := tmp_path / "own.names").write_text("a\nb\nc\n")
    with Detector(blobs, names=names, size=(96, 64), backend="cpu", precision="fp32") as detector:
        (found,) = detector.detect(blob_picture((1, 0, 0))[:64, :96]).detections
    assert (found.label, round(found.box.x2)) == ("b", 32)


def test_a_detector_raises_what_it_raised(tmp_path):
    with Detector("codes", backend="cpu") as detector:
        with pytest.raises(ValueError):
            detector.detect(b"not a picture")
        with pytest.raises(ValueError):
            detector.detect(PICTURE, confidence=-1)
        with pytest.raises(OSError):
            detector.detect(tmp_path / "absent.png")


@pytest.mark.parametrize("name", PLUGINS)
def test_a_plugin_is_registered_with_its_fields(rtx, trt, name):
    register()
    register(trt)
    creator = trt.get_plugin_registry().get_creator(name, "1", "yoloserve")
    assert creator is not None
    fields = {field.name: field.type.name for field in creator.field_names}
    assert fields.items() >= PLUGINS[name].items()

    arrays = {k: np.array(v, fields[k].lower()) for k, v in NEEDED.get(name, {}).items()}
    given = [
        trt.PluginField(k, v, getattr(trt.PluginFieldType, fields[k])) for k, v in arrays.items()
    ]
    collection = trt.PluginFieldCollection(given)
    assert creator.create_plugin(name, collection, trt.TensorRTPhase.BUILD) is not None
