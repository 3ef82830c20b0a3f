"""ONNX Runtime's integer operators, against the standard INT8 graph that they stand for."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.int8 import noise, operators, quantized, raw, write_set_model
from tests.support.zoo import conv
from yoloserve.engines.backends import onnxruntime
from yoloserve.engines.graph import integer


@pytest.fixture(autouse=True, params=["this CPU", "as without VNNI"])
def cpu(request, monkeypatch):
    if request.param == "as without VNNI":
        monkeypatch.setattr(onnxruntime, "lacks_vnni", lambda: True)


def mostly_negative(folder, size, more, then=""):
    """Its second layer's results lie too far below zero to be rounded before the activation."""
    random = np.random.default_rng(0)
    model = write_set_model(
        folder,
        conv(6) + conv(6, size, more=more) + then,
        *(np.zeros(6), random.uniform(0, 1, 6 * 3)),
        *(np.ones(6), random.normal(-1, 1, 6 * 6 * size * size)),
        *(np.zeros(7), random.normal(size=7 * 6)),
        width=18,
        height=14,
    )
    return quantized(model)


@pytest.mark.parametrize("strip_bytes", [1, 1500, 1 << 20])
@pytest.mark.parametrize(
    ("size", "more"), [(1, ""), (1, "stride=2"), (3, ""), (3, "stride=2"), (3, "dilation=2")]
)
def test_a_layer_in_strips_gives_what_the_file_says(tmp_path, monkeypatch, size, more, strip_bytes):
    monkeypatch.setattr(integer, "STRIP_BYTES", strip_bytes)
    model = mostly_negative(tmp_path, size, more)
    counts = operators(model)
    assert counts["QLinearConv"] == 0
    assert (counts["MatMulIntegerToFloat"] > 2) == (strip_bytes < 1 << 20)  # the head is one
    images = noise(model, 2)
    expected = raw(replace(model, int8=None), images)
    # A value halfway between two levels may round either way.
    assert np.isclose(raw(model, images), expected, atol=1e-4).mean() > 0.98


@pytest.mark.parametrize("pool", ["size=2 stride=2", "size=2 stride=1", "size=9 stride=1"])
def test_a_pool_works_on_bytes_with_channels_last(tmp_path, pool):
    model = mostly_negative(tmp_path, 3, "", then=f"[maxpool] {pool} ")
    counts = operators(model)
    assert (counts["NhwcMaxPool"], counts["MaxPool"]) == (1, 0)
    images = noise(model, 2)
    expected = raw(replace(model, int8=None), images)
    assert np.isclose(raw(model, images), expected, atol=1e-4).mean() > 0.98
