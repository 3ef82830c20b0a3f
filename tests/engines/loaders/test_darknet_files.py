"""Cfg, weights and names files, as people save them and as they go wrong."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import BLOBS, write_blob_model, write_random_model, write_weights
from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.sources import load_model, load_models


@pytest.fixture
def cfg(tmp_path):
    return write_blob_model(tmp_path)


def graph_of(path):
    model = load_model(path)
    return model.network().to_onnx(), model.input, model.output, model.suppression


@pytest.mark.parametrize(
    "untidy",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("=", " \t= ").replace("\n", " \n\u00a0"),
        lambda text: text.replace("\n\n", "\n").rstrip(),
        lambda text: text.upper(),
        lambda text: text.replace("\n", " # caf\u00e9, =1\n"),
        lambda text: text.replace("\n", " ; note\n"),
        lambda text: text.replace("[net]", "[network]\nbatch=64\nsubdivisions=16\npolicy=steps"),
        lambda text: text.replace("32,32", "32,32,").replace("filters=8", "filters=8.9\nfilters=1"),
    ],
)
def test_an_untidy_cfg_is_the_same_network(cfg, untidy):
    tidy = graph_of(cfg)
    cfg.write_bytes(untidy(BLOBS).encode())
    assert graph_of(cfg) == tidy


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[local_avgpool]", "[lstm]", r"line 6: unknown layer \[lstm\]"),
        ("mish", "sigmoid", "line 14: unknown activation 'sigmoid'"),
        ("classes=3", "classes=80", r"line 21: .*filters=8.*filters=85"),
        ("filters=3", "filters=three", "line 12: `filters`: 'three'"),
        ("filters=3", "filters=3\nxnor=1", "line 13: `xnor`"),
        ("num=1", "num=1\nscale_x_y=1,05", "line 24: .*decimals with a point"),
        ("num=1", "num=1\nmask=1", "line 24: `mask`"),
        ("width=192\n", "", "needs `width`"),
        ("[yolo]", "[route]\nlayers=-1,\n[yolo]", "line 22: .*stray comma"),
        ("[yolo]", "[route]\nlayers=-9\n[yolo]", "line 22: .*layer -9"),
        ("[yolo]", "[upsample]\n[route]\nlayers=-1,-2\n[yolo]", "line 22: .*multiples"),
        ("[yolo]", "[dropout]", r"no \[yolo\]"),
        ("[net]", "<!DOCTYPE html>", "line 1: .*Darknet cfg"),
        ("filters=3", "filters=900000000", "has 196 bytes"),
    ],
)
def test_a_wrong_cfg_is_refused_with_its_line(cfg, old, new, message):
    cfg.write_text(BLOBS.replace(old, new, 1))
    with pytest.raises(ModelError, match=message):
        load_model(cfg)


@pytest.mark.parametrize("suffix", [".cfg", ".names"])
def test_utf16_is_refused_with_the_fix(cfg, suffix):
    path = cfg.with_suffix(suffix)
    path.write_text(path.read_text(), "utf-16")
    with pytest.raises(ModelError, match="UTF-8"):
        load_model(cfg)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-4], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: b"<!DOCTYPE html><html>Not found</html>", "web page"),
        (lambda data: data + bytes(12), "another cfg"),
        (lambda data: data + bytes(32), "fits classes=5"),
        (lambda data: data[:68], r"\*\.conv\.N"),
    ],
)
def test_weights_of_the_wrong_size_are_refused(cfg, damage, cause):
    weights = cfg.with_suffix(".weights")
    size = weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(ModelError, match=f"blobs.weights has {size} bytes.*needs 196.*{cause}"):
        load_model(cfg)


def test_an_old_header_is_four_bytes_shorter(cfg):
    weights, expected = cfg.with_suffix(".weights"), graph_of(cfg)
    weights.write_bytes(struct.pack("<4i", 0, 1, 0, 7) + weights.read_bytes()[20:])
    assert graph_of(cfg) == expected


def test_diverged_weights_are_refused(cfg):
    write_weights(cfg.with_suffix(".weights"), np.full(44, np.nan))
    with pytest.raises(ModelError, match="NaN"):
        load_model(cfg).network()


def test_names_as_windows_saves_them(cfg):
    cfg.with_suffix(".names").write_bytes(
        "\ufeffrot \r\n\r\n gr\u00fcn\r\nsky blue\r\n\r\n".encode()
    )
    assert load_model(cfg).labels == ("rot", "gr\u00fcn", "sky blue")


def test_names_of_the_wrong_length_are_refused(cfg):
    cfg.with_suffix(".names").write_text("x\n" * 80)
    with pytest.raises(ModelError, match=r"80 labels.*3 classes"):
        load_model(cfg)


def test_where_labels_come_from(cfg):
    other = cfg.with_name("obj.names")
    other.write_text("a\nb\nc")
    assert load_model(cfg, other).labels == ("a", "b", "c")
    assert load_model(cfg).labels == ("red", "green", "blue")
    cfg.with_suffix(".names").unlink()
    assert load_model(cfg).labels == ("a", "b", "c")
    cfg.with_name("more.names").write_text("d\ne\nf")
    assert load_model(cfg).labels == ("0", "1", "2")


def test_how_partners_are_found(cfg):
    expected, weights = graph_of(cfg), cfg.with_suffix(".weights")
    assert graph_of(weights) == expected
    weights = weights.rename(cfg.with_name("BLOBS.Weights"))
    assert graph_of(cfg) == expected
    best = weights.rename(cfg.with_name("blobs_best.weights"))
    assert graph_of(cfg) == graph_of(best) == expected
    cfg.with_name("blobs_last.weights").touch()
    with pytest.raises(ModelError, match=r"blobs_best\.weights, blobs_last\.weights"):
        load_model(cfg)


def test_a_folder_is_its_models_and_names_are_unique(cfg, tmp_path_factory):
    write_blob_model(cfg.parent, "a")
    assert [model.name for model in load_models([cfg.parent])] == ["a", "blobs"]
    with pytest.raises(ModelError, match="2 models are called blobs"):
        load_models([cfg, write_blob_model(tmp_path_factory.mktemp("other"))])


def test_everything_comes_from_the_cfg(tmp_path):
    head = "[conv]\nfilters=7\nstride=2\n[yolo]\nclasses=2\nnum=3\nanchors=1,2,3,4,5,6\nmask={}\n"
    text = "[net]\nwidth=384\nheight=224\nchannels=1\n" + "".join(map(head.format, (2, 0, 1)))
    model = load_model(write_random_model(tmp_path, text, "a"))
    assert (model.name, model.input_shape, model.labels) == ("a", (1, 224, 384), ("0", "1"))
    found = [(h.layer.yoloWidth, h.layer.yoloHeight, h.layer.anchors) for h in model.output.heads]
    assert found == [(192, 112, (5, 6)), (96, 56, (1, 2)), (48, 28, (3, 4))]


@given(st.integers(0, len(BLOBS)), st.integers(0, 12), st.text("[]=,-.\n#019enaty", max_size=8))
def test_any_edit_to_a_cfg_loads_or_is_refused(tmp_path_factory, at, length, inserted):
    cfg = write_blob_model(tmp_path_factory.getbasetemp(), "edited")
    cfg.write_text(BLOBS[:at] + inserted + BLOBS[at + length :])
    try:
        model = load_model(cfg)
    except ModelError as error:
        assert "edited" in str(error)
    else:
        assert model.parameters == 44


@given(st.binary(max_size=260))
def test_any_bytes_as_weights_load_or_are_refused(tmp_path_factory, data):
    cfg = write_blob_model(tmp_path_factory.getbasetemp(), "noise")
    cfg.with_suffix(".weights").write_bytes(data)
    try:
        constants = load_model(cfg).network().constants
    except ModelError as error:
        assert "noise.weights" in str(error)
    else:
        assert len(data) in (192, 196)
        assert all(np.isfinite(array).all() for array in constants.values())
