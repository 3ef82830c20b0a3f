"""The files in `stored` stand for what users have kept. Never write them again.

The cameras file is in test_cameras.py.
"""

import hashlib
import json
import shutil
from pathlib import Path

import onnx
import pytest

from tests.promises.support import STORED, assert_holds
from tests.support.models import blob_picture, encode
from tests.support.server import run
from yoloserve.service import Detector

DIGESTS = {
    "format1.onnx": "3bc6cfccea53c06d0d0aec6897c79239e6fe8539ce1ce14c8430129ca8abd8b6",
    "format1-plugins.onnx": "5fb5c65ce527a581f60088aca046b22076e147f0d80f8d821d758183b76f50dc",
    "format1.engine": "a502d06f187c5bda6a1bf0983482be46e72be12f9def0491e61f5973eaf7177e",
    "format2-int8.onnx": "3421384c46e927f9efc87678007f8c96f754d9eb1a1b99dbd127963cb78ae092",
    "format2.engine": "bd9bebeb0fd4c775b85e1ef5ed1f57d29a0fe6b57854efd64daa5e47f534877f",
    "format2-fused.engine": "a0492cce0485d1cfd7655f8157016b14293225cf4bc57ef6714dc410c4f9d9cb",
}
FORMAT_3 = {
    "format3-distances.onnx": "d6ccd35ec731628409a5efc64642179a0c6c8f2f76223f2da106ebc40ba74de6",
    "format3-offsets.onnx": "3eade5ab57a69e5bff946597efcedfacec9e079f965ad8ef98d463c916c648dc",
}
PICTURE = blob_picture((0, 0, 0), (1, 2, 1), (2, 3, 3))
FOUND = {("red", 0, 0, 32, 32), ("green", 64, 32, 96, 64), ("blue", 96, 96, 128, 128)}
# The picture's left 128 columns, stretched to the network's 192.
STRETCHED = {("red", 0, 0, 21, 32), ("green", 64, 32, 85, 64), ("blue", 107, 96, 128, 128)}


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def copy(name, folder):
    return Path(shutil.copy(STORED / name, folder))


def boxes(result):
    return {
        (d.label, *map(round, (d.box.x1, d.box.y1, d.box.x2, d.box.y2))) for d in result.detections
    }


def assert_whole(path):
    # One cell of the stretched picture is half green, and INT8 rounds its score up past 0.25.
    tolerance, confidence = (2e-3, 0.3) if "int8" in path.name else (1e-4, 0.25)
    with Detector(path, size=(192, 128), backend="cpu") as detector:  # another size is refused
        assert detector.labels == ("red", "green", "blue")
        result = detector.detect(PICTURE)
        assert boxes(result) == FOUND
        scores = [d.confidence for d in result.detections]
        assert scores == pytest.approx([0.9918] * 3, abs=tolerance)
        assert boxes(detector.detect(PICTURE[:, :128], confidence=confidence)) == STRETCHED


@pytest.mark.parametrize("name", DIGESTS)
def test_a_stored_file_opens_whole_and_stays_as_released(name, tmp_path):
    assert_whole(path := copy(name, tmp_path))
    assert digest(path) == DIGESTS[name]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["format1.onnx", "format1-plugins.onnx"])
def test_a_stored_letterbox_and_nms_beta_are_kept(name, tmp_path):
    """The stored files have neither, so a copy gets them as format 1 writes them."""
    graph, path = onnx.load(STORED / name), tmp_path / name
    (entry,) = graph.metadata_props
    entry.value = json.dumps(json.loads(entry.value) | {"letterbox": True, "nms_beta": 0.5})
    onnx.save(graph, path)
    with Detector(path, backend="cpu") as detector:
        assert boxes(detector.detect(PICTURE[:, :128])) == FOUND

    done = run("export", "--model", path, "-o", tmp_path / "again.onnx")
    assert done.returncode == 0, done.stderr
    again = {item.key: item.value for item in onnx.load(tmp_path / "again.onnx").metadata_props}
    assert_holds(json.loads(again["yoloserve"]), {"letterbox": True, "nms_beta": 0.5})


@pytest.mark.parametrize("name", FORMAT_3)
def test_a_stored_model_of_another_family_keeps_its_letterbox_and_limits(name):
    assert digest(STORED / name) == FORMAT_3[name]
    with Detector(STORED / name, backend="cpu") as detector:
        found = {("red", 8, 2, 28, 26), ("green", 72, 34, 92, 58), ("blue", 104, 98, 124, 122)}
        assert boxes(detector.detect(PICTURE[:, :128])) == found
        dim = detector.detect(blob_picture((0, 0, 0, 0.62)), confidence=0.1)
        assert len(dim.detections) == ("offsets" in name)  # the other keeps only scores over 0.6


def test_a_stored_int8_model_keeps_its_calibration(tmp_path):
    path, again = copy("format2-int8.onnx", tmp_path), tmp_path / "again-int8.onnx"
    done = run("export", "--model", path, "-o", again, "--json")
    assert done.returncode == 0, done.stderr
    facts = {"precision": "int8", "agreement": 0.9963, "int8_layers": 1, "layers": 2}
    assert_holds(json.loads(done.stdout), facts)
    assert_whole(again)


@pytest.mark.parametrize("name", ["format1.engine", "format2.engine"])
def test_a_stored_engine_is_rebuilt_with_its_own_settings(name, rtx, tmp_path):
    path, again = copy(name, tmp_path), tmp_path / "again.engine"
    done = run("build", "--model", path, "--compute-capability", "8.9", "-o", again, "--json")
    assert done.returncode == 0, done.stderr
    own = {"precision": "fp16", "batch_sizes": [1], "plugins": ["YoloLayer_TRT"]}
    assert_holds(json.loads(done.stdout), {"compute_capability": "8.9", **own})
    assert digest(path) == DIGESTS[name]
    assert_whole(again)


def test_a_stored_coco_dataset_is_read_whole_and_is_what_detect_writes(blobs, tmp_path):
    (folder := tmp_path / "photos/garden").mkdir(parents=True)
    (folder / "caf\u00e9.png").write_bytes(encode(blob_picture((1, 2, 1), scale=2)))
    (folder.parent / "a.png").write_bytes(encode(PICTURE))
    (folder.parent / "empty.png").write_bytes(encode(blob_picture()))
    stored, again = STORED / "coco-dataset1.json", tmp_path / "again.json"

    done = run(
        "eval", "--model", blobs, "--images", folder.parent, "--annotations", stored, "--json"
    )
    assert done.returncode == 0, done.stderr
    scores = json.loads(done.stdout)
    assert_holds(scores, {"images": 3, "unreadable": 0, "objects": 4, "ap": pytest.approx(1)})
    objects = {one["label"]: one["objects"] for one in scores["classes"]}
    assert objects == {"red": 1, "green": 2, "blue": 1}

    done = run("detect", folder.parent, "--model", blobs, "--save-coco-dataset", again)
    assert done.returncode == 0, done.stderr
    new, old = (
        json.loads(file.read_bytes(), parse_float=lambda text: round(float(text), 2))
        for file in (again, stored)
    )
    assert new["info"]["version"] == "1"
    for key in ("images", "categories", "annotations"):
        for item, released in zip(new[key], old[key], strict=True):
            assert item.items() >= released.items()
