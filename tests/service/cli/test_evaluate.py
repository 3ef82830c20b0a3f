import csv
import json
import re
import shutil

import cv2
import numpy as np
import pytest

from tests.service.cli.support import invoke
from tests.support.families import write_kind
from tests.support.models import BLOBS, blob_picture, encode, write_blob_model, write_weights
from yoloserve.service.imaging.decode import ImageFile

CASES = {
    "labels-folder": 1,
    "labels-partly-found": 2,
    "classes-txt-other-order": 1,
    "label-polygon": 1,
    "label-decimal-comma": 1,
    "coco-names-differ-by-case": 1,
    "coco-numeric-names": 1,
    "roboflow-no-names": 1,
    "labelstudio-paths": 1,
    "coco-size-differs": 1,
}


def row(kind, column, line):
    return f"{kind} {(column + 0.5) / 6} {(line + 0.5) / 4} {1 / 6} {1 / 4}\n"


@pytest.fixture
def darknet(tmp_path):
    """`net_2000` is the blob model, and `net_1000` takes red for green and green for red."""
    for name in ("backup", "cfg", "data/obj"):
        (tmp_path / name).mkdir(parents=True)
    cfg = write_blob_model(tmp_path / "cfg", "net")
    cfg.with_suffix(".weights").rename(tmp_path / "backup/net_2000.weights")
    cfg.with_suffix(".names").rename(tmp_path / "data/obj.names")
    head = np.vstack([np.zeros((4, 3)), np.full((1, 3), 1.2), 4 * np.eye(3)[[1, 0, 2]] - 2])
    layers = np.zeros(3), 10 * np.eye(3), [0, 0, 0, 0, -7.2, -4, -4, -4], head
    write_weights(tmp_path / "backup/net_1000.weights", *layers)
    pictures = {
        "a": (blob_picture((0, 1, 2), (2, 3, 0)), row(0, 1, 2) + row(2, 3, 0)),
        "b": (blob_picture((0, 0, 1, 0.8), (0, 4, 2, 0.6)), row(0, 0, 1) + row(1, 2, 3)),
    }
    for stem, (picture, rows) in pictures.items():
        (tmp_path / f"data/obj/{stem}.png").write_bytes(encode(picture))
        (tmp_path / f"data/obj/{stem}.txt").write_text(rows)
    (tmp_path / "data/test.txt").write_text("data/obj/a.png\ndata/obj/b.png\n")
    return tmp_path


def evaluate(darknet, *arguments, model="backup"):
    images = darknet / "data/test.txt"
    return invoke("eval", "--model", darknet / model, "--images", images, *arguments)


@pytest.mark.parametrize("case", CASES)
def test_the_shared_cases(shared, case):
    folder = shared / "cases" / case
    given = ["--annotations", folder / "ann.json"] if (folder / "ann.json").exists() else []
    arguments = ["--model", folder / "probe.cfg", "--images", folder / "val", *given, "--json"]
    scores = invoke("eval", *arguments).json
    assert (scores["ap"], scores["objects"]) == (1, CASES[case])


def test_a_backup_folder_gives_each_checkpoints_own_scores(darknet, monkeypatch):
    decoded, decode = [], ImageFile.decode
    monkeypatch.setattr(ImageFile, "decode", lambda *a: decoded.append(1) or decode(*a))
    body = evaluate(darknet, "--json").json
    assert (len(decoded), body["best"]) == (2, "net_2000")
    names = [f"backup/net_{step}.weights" for step in (1000, 2000)]
    assert body["models"] == [evaluate(darknet, "--json", model=name).json for name in names]

    early, late = body["models"]
    assert [late[key] for key in ("ap", "precision", "recall", "f1")] == [0.6667, 1, 0.75, 0.8571]
    by_class = [(one["label"], one["f1"], one["best_confidence"]) for one in late["classes"]]
    assert by_class[:2] == [("red", 1, late["best_confidence"]), ("green", 0, None)]
    assert late["worst"] == [{"name": "b.png", "missed": 1, "false": 0}]
    assert early["confusion"]["labels"] == ["red", "green", "blue", "background"]
    assert early["confusion"]["matrix"][0] == [0, 1, 0, 1]


def test_the_best_confidence_is_one_that_detect_takes(darknet):
    model = "backup/net_2000.weights"
    best = evaluate(darknet, "--json", model=model).json["best_confidence"]
    arguments = ["--model", darknet / model, darknet / "data/obj", "--json"]
    counts = [
        sum(
            len(one["detections"])
            for one in invoke("detect", *arguments, "--confidence", c).json["images"]
        )
        for c in (0.25, best, best + 0.002)
    ]
    assert counts == [4, 3, 2]


def test_one_table_a_plot_a_matrix_and_the_worst_pictures(darknet):
    saving = ["--plot", darknet / "pr.svg", "--confusion", darknet / "c.csv"]
    done = evaluate(darknet, *saving, "--save-worst", darknet / "worst")
    rows = [line.split() for line in done.stdout.splitlines()]
    assert rows[0][:5] == ["class", "model", "objects", "AP", "AP50"]
    assert [one[:4] for one in rows[-2:]] == [
        ["all", "net_1000", "4", "0.333"],
        ["all", "net_2000", "4", "0.667"],
    ]
    assert "net_2000 has the highest AP" in done.log
    assert "net_1000  0.333" in (darknet / "pr.svg").read_text()
    with (darknet / "c.csv").open() as file:
        assert list(csv.reader(file))[1:3] == [["red", *"2000"], ["green", *"0001"]]
    (marked,) = (darknet / "worst").iterdir()
    blue, green, red = cv2.imread(str(marked))[115, 64:66].mean(axis=0)  # the missed box's edge
    assert (marked.name, min(red, green) > 150 > blue) == ("01-b.jpg", True)

    evaluate(darknet, "--confusion", darknet / "c.svg")
    assert "net_2000 at confidence" in (darknet / "c.svg").read_text()


def test_models_of_one_stem_are_told_apart_in_the_order_given(darknet, blobs):
    for name in ("x", "y"):
        shutil.copytree(blobs.parent, darknet / name)
    assert invoke("export", "--model", blobs, "-o", darknet / "x/blobs.onnx").status == 0
    others = ["--model", darknet / "x/blobs.onnx", "--model", darknet / "x/blobs.cfg", "--json"]
    models = evaluate(darknet, *others, model="y/blobs.cfg").json["models"]
    assert [one["model"] for one in models] == ["y/blobs.cfg", "x/blobs.onnx", "x/blobs.cfg"]
    assert {one["ap"] for one in models} == {0.6667}


def test_each_model_keeps_its_own_names_and_hidden_classes_are_scored(darknet):
    plain = write_blob_model(darknet, "plain", ("dont_show red", "green", "blue"))
    write_blob_model(darknet, "turned", ("blue", "green", "red"))
    models = evaluate(darknet, "--model", plain, "--json", model="turned.cfg").json["models"]
    assert [one["ap"] for one in models] == [0, 0.6667]


def test_unreadable_pictures_count_as_missed_for_every_model(darknet):
    (darknet / "data/obj/a.png").write_text("text")
    (darknet / "data/test.txt").write_text("data/obj/a.png\ndata/obj/b.png\ndata/obj/gone.png")
    done = evaluate(darknet, "--json")
    late = done.json["models"][1]
    assert (done.status, late["unreadable"], late["unlabelled"], late["recall"]) == (1, 2, 1, 0.25)
    assert "gone.png: No such file" in done.log


def test_tiles_find_what_the_whole_picture_misses(tmp_path):
    model = write_blob_model(tmp_path)
    model.write_text(BLOBS.replace("width=192", "width=128"))
    picture = np.zeros((256, 256, 3), np.uint8)
    picture[32:64, 32:64, 2] = 255
    (tmp_path / "a.png").write_bytes(encode(picture))
    (tmp_path / "a.txt").write_text("0 0.1875 0.1875 0.125 0.125")
    arguments = ["eval", "--model", model, "--images", tmp_path, "--json"]
    tiled = invoke(*arguments, "--tile", 128, "--overlap", 0)
    assert (invoke(*arguments).json["ap"], tiled.json["ap"]) == (0, 1)


@pytest.mark.parametrize(("tail", "cause"), [(b"", "has 20 bytes"), (b"\xff" * 176, "NaN")])
def test_a_folders_bad_checkpoint_holds_up_no_other(darknet, tail, cause):
    bad = darknet / "backup/net_1000.weights"
    bad.write_bytes(bad.read_bytes()[:20] + tail)
    done = evaluate(darknet, "--json")
    assert (done.status, [one["model"] for one in done.json["models"]]) == (1, ["net_2000"])
    assert re.search(f"net_1000 is left out: .*{cause}", done.log)
    named = evaluate(darknet, "--model", bad, model="backup/net_2000.weights")
    assert (named.status, named.stdout, cause in named.log) == (1, "", True)


def test_masks_marked_as_crowds_are_reported_and_can_be_counted(darknet):
    def scored(crowds, *options):
        """CVAT's export of a red square that is there, and a green one that is not."""
        mask = {"counts": [0, 1], "size": [128, 192]}
        objects = [
            {
                "image_id": 1,
                "category_id": kind,
                "bbox": box,
                "iscrowd": crowd,
                "segmentation": mask,
            }
            for kind, box, crowd in zip(
                (1, 2), ([32, 64, 32, 32], [0, 0, 32, 32]), crowds, strict=True
            )
        ]
        coco = {
            "images": [{"id": 1, "file_name": "a.png"}],
            "categories": [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}],
            "annotations": objects,
        }
        (file := darknet / "cvat.json").write_text(json.dumps(coco))
        arguments = ["--annotations", file, "--json", *options]
        return evaluate(darknet, *arguments, model="backup/net_2000.weights")

    done = scored((0, 1))
    assert re.search("warning: 1 of 2 objects are marked `iscrowd`.*--count-crowds", done.log)
    assert [done.json[key] for key in ("objects", "crowds", "ap")] == [1, 1, 1]
    done = scored((1, 1), "--count-crowds")
    assert [done.json[key] for key in ("objects", "crowds", "ap")] == [2, 0, 0.5]
    assert "iscrowd" not in done.log
    assert scored((1, 1)).log.endswith("are marked `iscrowd`; add --count-crowds")


@pytest.mark.parametrize("visibility", ["", " 1"])
def test_keypoints_are_not_scored_as_polygons(darknet, visibility):
    for file in darknet.glob("data/obj/*.txt"):
        rows = [line.split() for line in file.read_text().splitlines()]
        poses = [" ".join(one) + f" {one[1]} {one[2]}{visibility}" * 3 for one in rows]
        file.write_text("\n".join(poses))
    done = evaluate(darknet)
    assert (done.status, "seem to be boxes with keypoints" in done.log) == (1, True)
    (darknet / "data.yaml").write_text("names: [red, green, blue]\nkpt_shape: [3, 2]")
    scores = evaluate(darknet, "--label-names", darknet / "data.yaml", "--json").json
    assert scores["models"][1]["recall"] == 0.75


@pytest.fixture
def unnamed(tmp_path):
    """A red square, whose label file has no class list."""
    (folder := tmp_path / "val").mkdir()
    (folder / "a.png").write_bytes(encode(blob_picture((0, 1, 2))))
    (folder / "a.txt").write_text(row(0, 1, 2))
    return folder


def test_models_with_classes_in_other_orders_need_the_labels_list(unnamed, tmp_path):
    old = write_blob_model(tmp_path, "old")
    new = write_blob_model(tmp_path, "new", ("green", "red", "blue"))
    command = ["eval", "--model", old, "--model", new, "--images", unnamed, "--json"]
    refused = invoke(*command)
    assert (refused.status, refused.stdout) == (1, "")
    assert re.search("'red' is 0 for old, but not for new.*--label-names", refused.log)
    listed = invoke(*command, "--label-names", old.with_suffix(".names"))
    assert [one["ap"] for one in listed.json["models"]] == pytest.approx([1, 0])


@pytest.mark.parametrize(("kind", "warns"), [("v8-nms", True), ("26", False)])
def test_a_files_own_threshold_is_said_to_lower_its_ap(unnamed, tmp_path, kind, warns):
    done = invoke("eval", "--model", write_kind(kind, tmp_path), "--images", unnamed)
    assert (done.status, "under a confidence of 0.6 by itself" in done.log) == (0, warns)
