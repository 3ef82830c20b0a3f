"""The files in `stored` stand for what users have kept. Never write them again."""

import hashlib
import json
import shutil
from pathlib import Path

import onnx
import pytest

from tests.promises.support import assert_holds
from tests.support.models import blob_picture
from tests.support.server import run
from yoloserve.service import Detector

STORED = Path(__file__).parent / "stored"
DIGESTS = {
    "format1.onnx": "3bc6cfccea53c06d0d0aec6897c79239e6fe8539ce1ce14c8430129ca8abd8b6",
    "format1-plugins.onnx": "5fb5c65ce527a581f60088aca046b22076e147f0d80f8d821d758183b76f50dc",
    "format1.engine": "a502d06f187c5bda6a1bf0983482be46e72be12f9def0491e61f5973eaf7177e",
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
    with Detector(path, size=(192, 128), backend="cpu") as detector:  # another size is refused
        assert detector.labels == ("red", "green", "blue")
        result = detector.detect(PICTURE)
        assert boxes(result) == FOUND
        assert [d.confidence for d in result.detections] == pytest.approx([0.9918] * 3, abs=1e-4)
        assert boxes(detector.detect(PICTURE[:, :128])) == STRETCHED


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


def test_a_stored_engine_is_rebuilt_with_its_own_settings(rtx, tmp_path):
    path, again = copy("format1.engine", tmp_path), tmp_path / "again.engine"
    done = run("build", "--model", path, "--compute-capability", "8.9", "-o", again, "--json")
    assert done.returncode == 0, done.stderr
    own = {"precision": "fp16", "batch_sizes": [1], "plugins": ["YoloLayer_TRT"]}
    assert_holds(json.loads(done.stdout), {"compute_capability": "8.9", **own})
    assert digest(path) == DIGESTS["format1.engine"]
    assert_whole(again)
