import json
import os
from contextlib import closing
from pathlib import Path

import cv2
import pytest
from faster_coco_eval import COCO

from tests.service.cli.support import invoke
from tests.support.models import blob_picture, encode, write_blob_model
from yoloserve.service.cli import files
from yoloserve.service.cli.listing import Listing
from yoloserve.service.cli.outputs.pictures import folder_names
from yoloserve.service.cli.outputs.printed import Json
from yoloserve.service.imaging.folders import images_in

RED = encode(blob_picture((0, 1, 2)))


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos/deep").mkdir(parents=True)
    (tmp_path / "photos/a.png").write_bytes(RED)
    (tmp_path / "photos/empty.png").write_bytes(encode(blob_picture()))
    picture = blob_picture((2, 3, 0), (2, 0, 3, 0.7), scale=2)
    (tmp_path / "photos/deep/a.png").write_bytes(encode(picture))
    return tmp_path / "photos"


def test_a_coco_dataset_has_images_categories_and_annotations(blobs, photos, tmp_path):
    (photos / "bad.png").write_text("text")
    done = invoke("detect", "--model", blobs, photos, "--save-coco-dataset", tmp_path / "o/c.json")
    coco = COCO(str(tmp_path / "o/c.json"))
    images = [(one["file_name"], one["width"], one["height"]) for one in coco.imgs.values()]
    assert images == [("a.png", 192, 128), ("deep/a.png", 384, 256), ("empty.png", 192, 128)]
    assert [one["name"] for one in coco.cats.values()] == ["red", "green", "blue"]
    best, _ = coco.loadAnns(coco.getAnnIds(imgIds=[2], catIds=[3]))
    assert (best["bbox"], best["area"], done.status) == ([192, 0, 64, 64], 4096, 1)


def test_a_dataset_of_several_sources_keeps_their_folders(blobs, photos, tmp_path):
    sources = [photos / "deep/a.png", photos / "a.png", photos / "deep"]
    invoke("detect", "--model", blobs, *sources, "--save-coco-dataset", tmp_path / "c.json")
    images = json.loads((tmp_path / "c.json").read_text())["images"]
    assert [one["file_name"] for one in images] == ["deep/a.png", "a.png"]


@pytest.mark.parametrize(
    "option", ["--save-labels", "--save-coco-dataset", "--save-coco", "--json"]
)
def test_eval_reads_what_detect_saves(blobs, photos, tmp_path, option):
    (photos / "deep/a.png").rename(photos / "deep/b.png")
    saved = tmp_path / ("saved" if option == "--save-labels" else "saved.json")
    if option == "--json":
        saved.write_text(invoke("detect", "--model", blobs, photos, option).stdout)
    else:
        invoke("detect", "--model", blobs, photos, option, saved)
    arguments = ["--model", blobs, "--images", photos, "--annotations", saved, "--json"]
    scores = invoke("eval", *arguments).json
    assert (scores["objects"], scores["ap"]) == (3, 1)


def test_save_labels_writes_the_class_list_and_respects_another(blobs, photos):
    assert invoke("detect", "--model", blobs, photos, "--save-labels", photos).status == 0
    assert (photos / "classes.txt").read_text() == "red\ngreen\nblue\n"
    (photos / "a.txt").unlink()
    (photos / "classes.txt").write_text("blue\ngreen\nred\n")
    done = invoke("detect", "--model", blobs, photos, "--save-labels", photos)
    assert (done.status, "does not list the model's classes" in done.log) == (1, True)
    assert not (photos / "a.txt").exists()


def test_pictures_that_would_share_a_label_file_are_named(blobs, photos, tmp_path):
    for name in ("a.jpg", "a-2.png", "classes.png"):
        (photos / name).write_bytes(RED)
    out = tmp_path / "out"
    done = invoke("detect", "--model", blobs, photos, "--save-labels", out, "--save", out)
    assert f"{photos}/a.png gets no label file: {out}/a.txt is for {photos}/a.jpg" in done.log
    assert (done.status, "classes.txt is for the class list" in done.log) == (1, True)
    assert {path.stem for path in out.glob("a*.txt")} == {"a", "a-2"}
    assert {path.stem for path in out.glob("a*.jpg")} == {"a", "a-2", "a-3"}


def test_crops_are_the_boxes_pixels_by_label(photos, tmp_path):
    model = write_blob_model(tmp_path, labels=("../red", "green", "blue"))
    invoke("detect", "--model", model, photos, "--save-crops", photos / "crops")
    crops = {
        path.relative_to(photos / "crops").as_posix(): cv2.imread(str(path))
        for path in images_in(photos / "crops")
    }
    shapes = {name: crop.shape[:2] for name, crop in crops.items()}
    assert shapes == {
        "_._red/a_1.jpg": (32, 32),
        "blue/deep/a_1.jpg": (64, 64),
        "blue/deep/a_2.jpg": (64, 64),
    }
    assert crops["blue/deep/a_2.jpg"].mean(axis=(0, 1)) == pytest.approx([178, 0, 0], abs=2)
    again = invoke("detect", "--model", model, photos, "--save-crops", photos / "crops")
    assert "--save-crops would overwrite" in again.log


def test_every_label_gets_a_folder_of_its_own():
    assert folder_names(["a/b", "a:b", "..", "A", "a"]) == ["a_b-0", "a_b-1", "__", "A-3", "a-4"]


def test_the_options_of_the_query_reach_it(blobs, photos):
    def labels(*options):
        body = invoke("detect", "--model", blobs, photos, "--json", *options).json
        return [found["label"] for image in body["images"] for found in image["detections"]]

    assert labels("--class-confidence", "blue:0.95") == ["red", "blue"]
    one_a_cell = labels("--confidence", 0, "--agnostic")
    assert len(labels("--confidence", 0)) > len(one_a_cell) == 3 * 24


def test_results_are_printed_while_files_are_still_unread(blobs, tmp_path, monkeypatch):
    for number in range(2 * files.WINDOW):
        (tmp_path / f"{number}.png").write_bytes(RED)
    events, read, add = [], files.read_file, Json.add
    monkeypatch.setattr(files, "read_file", lambda path: events.append(1) or read(path))
    monkeypatch.setattr(Json, "add", lambda *arguments: events.append(-1) or add(*arguments))
    body = invoke("detect", "--model", blobs, tmp_path, "--json").json
    assert len(body["images"]) == 2 * files.WINDOW
    assert max(sum(events[:end]) for end in range(len(events))) <= files.WINDOW


def test_a_listing_has_the_order_of_sorted_paths(tmp_path):
    for name in ("a/b.png", "a b/c.png", "a.png", "a-/é.JPG", "Z.png", os.fsdecode(b"\xff.png")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with closing(Listing([tmp_path])) as listing:
        assert [one.path for one in listing] == sorted(tmp_path.rglob("*.*"))


def test_naming_many_namesakes_takes_two_steps_each(tmp_path):
    with closing(Listing([tmp_path / "a.png"])) as listing:
        steps, claim = [], listing.claim
        listing.claim = lambda *arguments: steps.append(1) or claim(*arguments)
        stems = {listing.unique_stem("pictures", Path("a.png")) for _ in range(500)}
    assert (len(stems), len(steps) <= 1000) == (500, True)
