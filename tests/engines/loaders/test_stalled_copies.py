"""A model file that has its full size, but whose end was never written, is refused."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.models import BLOBS, write_random_model, write_weights
from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.onnx.file import export_onnx
from yoloserve.engines.loaders.sources import BUILT_IN, load_model

STORED = Path(__file__).parents[2] / "promises/stored"
WIDE = BLOBS.replace("filters=3", "filters=300")  # its last layer has 8 biases and 8 x 300 weights


def zero(path, start, end=None):
    data = bytearray(path.read_bytes())
    data[start:end] = bytes(len(data[start:end]))
    path.write_bytes(data)


@pytest.fixture
def codes(tmp_path):
    for suffix in (".cfg", ".weights"):
        shutil.copy(BUILT_IN["codes"].with_suffix(suffix), tmp_path)
    return tmp_path / "codes.weights"


@pytest.mark.parametrize("start", [-256, -4096, -100_001, 1 << 20, 20, 0])
def test_weights_that_end_in_zeros(codes, start):
    zero(codes, start)
    with pytest.raises(ModelError, match=r"codes.weights .* zeros, as when a copy .*has stalled"):
        load_model(codes)


def test_weights_with_a_hole(codes):
    zero(codes, 1 << 19, 3 << 19)
    with pytest.raises(ModelError, match="a whole layer of zeros"):
        load_model(codes).network()


def test_a_last_layer_that_was_pruned_or_set_by_hand_is_no_stalled_copy(tmp_path):
    cfg, random = write_random_model(tmp_path, WIDE), np.random.default_rng(0)
    pruned = random.normal(size=(8, 300))
    pruned[[5, 7]] = 0
    for biases, kernel in [
        (random.normal(size=8), pruned),
        ([0, 0, 0, 0, 5, 5, -5, -5], np.zeros((8, 300))),
        (np.full(8, -4), np.eye(8, 300)),
    ]:
        write_weights(cfg.with_suffix(".weights"), random.normal(size=1200), biases, kernel)
        assert load_model(cfg).network().nodes


@pytest.mark.parametrize("name", ["format1.onnx", "format2-int8.onnx", "format2.engine"])
def test_an_onnx_or_engine_file_that_ends_in_zeros(name, tmp_path):
    path = Path(shutil.copy(STORED / name, tmp_path))
    zero(path, path.stat().st_size // 2)
    with pytest.raises(ModelError, match=f"{name} ends in zeros"):
        load_model(path)


def test_external_weights_that_end_in_zeros(codes, tmp_path):
    proto, path = export_onnx(load_model(codes), keep_plugins=False), tmp_path / "a.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="a.onnx.data")
    assert load_model(path).files == (path, tmp_path / "a.onnx.data")
    zero(tmp_path / "a.onnx.data", 1 << 20)
    with pytest.raises(ModelError, match=r"a\.onnx\.data ends in zeros"):
        load_model(path)
