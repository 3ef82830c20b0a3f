"""Finding a checkpoint's cfg and names where Darknet's training leaves them."""

import logging
import shutil

import pytest

from tests.support.models import BLOBS, write_blob_model
from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.darknet.data import read_data
from yoloserve.engines.loaders.sources import find_models, load_model, load_models

LABELS = ("red", "green", "blue")
DATA = "classes = 3\nvalid = data/test.txt\nnames = data/obj.names\nbackup = backup/\n"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, newline="")
    return path


@pytest.fixture
def darknet(tmp_path):
    """A checkout after a training run. Its stock files have as many classes as the model."""
    root = tmp_path / "darknet"
    put(root / "cfg/my_net.cfg", BLOBS)
    put(root / "data/obj.data", DATA)
    put(root / "data/obj.names", "\n".join(LABELS))
    put(root / "cfg/yolov4.cfg", BLOBS.replace("mish", "leaky"))
    put(root / "cfg/coco.data", "classes= 3\nnames = data/coco.names\nbackup = /home/x/backup/\n")
    put(root / "data/coco.names", "person\nbicycle\ncar\n")
    (root / "backup").mkdir()
    (tmp_path / "made").mkdir()
    weights = write_blob_model(tmp_path / "made").with_suffix(".weights")
    for checkpoint in ("best", "last", "final", "9000", "10000"):
        shutil.copy(weights, root / f"backup/my_net_{checkpoint}.weights")
    return root


@pytest.fixture
def best(darknet):
    return darknet / "backup/my_net_best.weights"


@pytest.mark.parametrize("cwd", [".", "..", "backup", "data"])
def test_a_checkpoint_loads_from_any_folder(darknet, best, cwd, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.chdir(darknet / cwd)
    model = load_model({".": "backup/", "..": "darknet/backup/"}.get(cwd, "../backup/") + best.name)
    assert (model.name, model.labels) == ("my_net_best", LABELS)
    assert model.files[0] == darknet / "cfg/my_net.cfg"
    assert "cfg/my_net.cfg" in caplog.text
    assert "data/obj.names" in caplog.text


def test_a_backup_folder_is_its_checkpoints_in_counting_order(darknet):
    models = load_models([darknet / "backup"])
    names = [model.name.removeprefix("my_net_") for model in models]
    assert names == ["9000", "10000", "best", "final", "last"]
    assert {model.labels for model in models} == {LABELS}


def test_weights_without_a_cfg_are_left_out_of_a_folder_with_a_word(darknet, caplog):
    stray = put(darknet / "backup/other_best.weights", "")
    assert stray not in find_models([darknet / "backup"])
    assert "leaving out" in caplog.text
    assert stray in find_models([darknet / "backup"], darknet / "cfg/my_net.cfg")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("cfg/my_net.cfg", "my_net.cfg"),
        ("cfg/my_net.cfg", "cfg/mine/My_Net.CFG"),
        ("cfg/my_net.cfg", "cfg/my_net.v2.cfg"),
        ("cfg/my_net.cfg", "backup/my_net.cfg"),
        ("data/obj.data", "cfg/obj.data"),
        ("data/obj.data", "obj.data"),
        ("data/obj.data", "data/notes.txt"),
    ],
)
def test_other_usual_layouts(darknet, best, old, new):
    (darknet / new).parent.mkdir(exist_ok=True)
    (darknet / old).rename(darknet / new)
    assert load_model(best).labels == LABELS


def test_a_copy_outside_backup_keeps_the_names_of_its_run(darknet, best):
    (darknet / "live").mkdir()
    assert load_model(shutil.copy(best, darknet / "live/my_net.weights")).labels == LABELS


def test_stock_weights_get_the_stock_names(darknet, best):
    put(darknet / "data/obj.names", "one\ntwo")
    assert load_model(best.rename(darknet / "yolov4.weights")).labels[0] == "person"


def test_of_two_cfgs_the_one_that_fits_wins_or_both_are_listed(darknet, best):
    copy = put(darknet / "my_net.cfg", BLOBS.replace("filters=3", "filters=4"))
    assert load_model(best).files[0] == darknet / "cfg/my_net.cfg"
    put(copy, BLOBS.replace("mish", "leaky"))
    with pytest.raises(ModelError, match=r"darknet/my_net.cfg, .*cfg/my_net.cfg.*--cfg.*--names"):
        load_model(best)
    assert load_model(best, cfg=copy).files[0] == copy


def test_a_missing_cfg_names_the_option(darknet, best):
    with pytest.raises(ModelError, match=r"renamed\.cfg.*--cfg"):
        load_model(best.rename(best.with_stem("renamed")))
    with pytest.raises(ModelError, match=r"no file .*typo.cfg"):
        load_model(best.with_stem("my_net_last"), cfg=darknet / "typo.cfg")


def test_ambiguous_names_are_listed_and_not_guessed(darknet, best, caplog):
    put(darknet / "data/pets.data", DATA.replace("obj", "pets"))
    put(darknet / "data/pets.names", "cat\ndog\nfish")
    assert load_model(best).labels == ("0", "1", "2")
    (warning,) = caplog.messages
    assert all(word in warning for word in ("numbers", "obj.data", "pets.data", "--names"))
    assert load_model(best, darknet / "data/pets.data").labels == ("cat", "dog", "fish")


def test_each_model_keeps_its_own_names_unless_some_are_given(darknet, best):
    put(darknet / "cfg/animals.cfg", BLOBS)
    put(darknet / "data/pets.data", DATA.replace("obj", "pets").replace("p/", "p/pets"))
    names = put(darknet / "data/pets.names", "cat\ndog\nfish")
    (darknet / "backup/pets").mkdir()
    both = [best, shutil.copy(best, darknet / "backup/pets/animals_last.weights")]
    assert [model.labels[0] for model in load_models(both)] == ["red", "cat"]
    assert [model.labels[0] for model in load_models(both, names)] == ["cat", "cat"]


def test_a_model_does_not_borrow_its_neighbours_names(tmp_path, caplog):
    write_blob_model(tmp_path, "cars")
    write_blob_model(tmp_path, "birds").with_suffix(".names").unlink()
    assert [model.labels[0] for model in load_models([tmp_path])] == ["0", "red"]
    assert "birds: the labels are class numbers" in caplog.text


def test_broken_names_are_not_replaced_by_the_stock_ones(darknet, best, caplog):
    put(darknet / "data/obj.names", "red\ngreen")
    with pytest.raises(ModelError, match=r"obj.names has 2 labels.*3 classes"):
        load_model(best)
    (darknet / "data/obj.names").unlink()
    assert load_model(best).labels == ("0", "1", "2")
    assert "names = data/obj.names" in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "\ufeffnames=data/obj.names\r\n",
        "# names = old.names\n NAMES\t= ./data/obj.names  # ours\nnames = second.names",
        "names = data\\obj.names",
        'names = "obj.names"',
        "names = /content/darknet/data/obj.names",
        "names = C:\\darknet\\x64\\data\\obj.names",
    ],
)
def test_a_data_file_as_people_write_it(darknet, line):
    data = read_data(put(darknet / "data/obj.data", line))
    assert data.require("names") == darknet / "data/obj.names"
    with pytest.raises(ModelError, match="no line `valid"):
        data.require("valid")


def test_silu_is_swish_with_one_warning(tmp_path, caplog):
    cfg = write_blob_model(tmp_path)
    swish = load_model(put(cfg, BLOBS.replace("mish", "swish"))).network().to_onnx()
    assert load_model(put(cfg, BLOBS.replace("mish", "silu"))).network().to_onnx() == swish
    (warning,) = caplog.messages
    assert "line 14: taking silu as swish" in warning


@pytest.mark.parametrize("cfg", ["cfg", "guns", "guns/cfg"])
def test_a_project_with_a_folder_of_its_own(darknet, best, cfg):
    for name in ("cfg/my_net.cfg", "data/obj.data", "data/obj.names"):
        (darknet / name).unlink()
    put(darknet / cfg / "my_net.cfg", BLOBS)
    put(darknet / "guns/detector.data", DATA.replace("data/obj", "guns/custom"))
    put(darknet / "guns/custom.names", "\n".join(LABELS))
    put(darknet / "old/my_net.cfg", BLOBS.replace("mish", "leaky"))  # no .data, so no project
    assert load_model(best).labels == LABELS


def test_the_stock_names_beside_the_cfg_are_no_error(darknet, best, caplog):
    shutil.rmtree(darknet / "data")
    put(darknet / "cfg/coco.names", "person\nbicycle\ncar\nmotorbike\n")
    assert load_model(best).labels == ("0", "1", "2")
    assert "no names file with 3 labels" in caplog.text
