"""A label file for each picture: its rows, its place, and its class list."""

import pytest

from tests.service.evaluation.support import DOG, ROW, read, voc
from yoloserve.service.errors import RequestError

SWAPPED_ROW = "0 0.5 0.5 0.5 0.5\n"
CREATEML = [
    {
        "image": "a.png",
        "annotations": [
            {"label": "dog", "coordinates": {"x": 100, "y": 50, "width": 100, "height": 50}}
        ],
    }
]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1  .5\t5e-1 0.5 0.5 \r\n\r\n",
        "# a note\r1.0 0.5 0.5 0.5 0.5",
        "1 0,5 0,5 0,5 0,5",
        "1;0,5;0,5;0,5;0,5",
        "1, 0,5, 0,5, 0,5, 0,5",
        "1,0.5,0.5,0.5,0.5",
        "1, 0.5, 0.5, 0.5, 0.5,",
        "1 0.5,0.5,0.5,0.5",
        "1 0.5 0.5 0.5 0.5 0.91",  # a score
        "1 0,5 0,5 0,5 0,5 0,91",
        "1 0.5 0.5 0.5 0.5 12",  # a track id
        "1 0.5 0.5 0.5 0.5 0.91 1",  # both
        "1 0.5 0.5 0.5 0.5 0.1 0.1 2 0 0 0",  # keypoints
        "1 0.25 0.25 0.75 0.25 0.5 0.75",  # a triangle
        "1 0.25,0.25 0.75,0.25 0.5,0.75",
        "1 0.5 0.25 0.75 0.5 0.5 0.75 0.25 0.5 0.99",  # a turned box with a score
    ],
)
def test_a_row_as_tools_and_people_write_it(tmp_path, text):
    assert read(tmp_path, {"val/a.png": "", "val/a.txt": text}) == {"val/a.png": DOG}


def test_keypoints_that_only_the_yaml_tells_from_a_polygon(tmp_path):
    files = {"val/a.png": "", "val/a.txt": "1 0.5 0.5 0.5 0.5 0.1 0.1 0.9 0.9"}
    files["data.yaml"] = "kpt_shape: [2, 2]\nnames: [cat, dog]"
    assert read(tmp_path, files) == {"val/a.png": DOG}


def test_a_box_over_the_edge_is_clipped_as_detections_are(tmp_path):
    found = read(tmp_path, {"val/a.png": "", "val/a.txt": "0 -0.01 0.5 0.1 0.2"})
    assert found == {"val/a.png": [("cat", 0, 40, 8, 60)]}


def test_every_bad_row_is_named_with_its_own_cause(tmp_path, caplog):
    causes = {
        "1 0.5 0.5 -0.5 0.5": "the width is -0.5",
        "1 0.5 0.5 0.5 -1": "the height is -1",
        "1 100 50 100 50": "the centre's x is 100",
        "2 0.5 0.5 0.5 0.5": "the class is 2",
        "-1 0.5 0.5 0.5 0.5": "the class is -1",
        "dog 0.5 0.5 0.5 0.5": "the class is 'dog'",
        "1 0.5 nan 0.5 0.5": "the centre's y is 'nan'",
        "1 0.5 0.5 0.5": "'1 0.5 0.5 0.5' has 4 of the 5 fields",
        "1,0,1,0,1,0,1,0,1": "the commas in",
        "1 50 25 150 25 150 75 50 75": "the polygon's point is 50",
    }
    files = {"val/a.png": "", "val/a.txt": "\n".join([ROW, *causes])}
    files |= {"val/b.png": "", "val/b.txt": ROW.encode("utf-16")}
    with pytest.raises(RequestError, match="11 faults"):
        read(tmp_path, files)
    for line, cause in enumerate(causes.values(), 3):
        assert f"a.txt, line {line}: {cause}" in caplog.text
    assert "b.txt: it is not UTF-8" in caplog.text


def test_a_score_before_the_box_is_not_taken_for_its_centre(tmp_path, caplog):
    with pytest.raises(RequestError):
        read(tmp_path, {"val/a.png": "", "val/a.txt": "1 0.9 0.5 0.5 0.5 0.5"})
    assert "score second" in caplog.text


@pytest.mark.parametrize(
    ("picture", "label", "content", "options"),
    [
        ("val/A.PNG", "val/a.TXT", ROW, {}),
        ("val/a.b.png", "val/a.b.png.txt", ROW, {}),
        ("val/images/a.png", "val/labels/a.txt", ROW, {}),
        ("val/a.png", "val/labels/a.txt", ROW, {}),
        ("images/val2017/x/a.png", "labels/val2017/x/a.txt", ROW, {"images": "images/val2017"}),
        ("images/set/images/a.png", "images/set/labels/a.txt", ROW, {"images": "images"}),
        ("val/JPEGImages/a.jpg", "val/labels/a.txt", ROW, {}),
        ("val/x/a.png", "saved/x/a.txt", ROW, {"annotations": "saved"}),
        ("val/x/a.png", "saved/a.txt", ROW, {"annotations": "saved"}),
        ("val/a.png", "saved/0f3a9c1e-a.txt", ROW, {"annotations": "saved"}),
        ("val/a.png", "val/a.xml", voc(), {}),
        (
            "val/JPEGImages/a.jpg",
            "val/Annotations/a.xml",
            voc(more="<part><name>ear</name></part>"),
            {},
        ),
        ("val/a.png", "val/a.json", CREATEML, {}),
    ],
)
def test_a_label_file_is_found_where_tools_put_it(tmp_path, picture, label, content, options):
    assert read(tmp_path, {picture: "", label: content}, **options) == {picture: DOG}


def test_nothing_is_dropped_without_a_word(tmp_path, caplog):
    files = dict.fromkeys(["val/a.png", "val/a.jpg", "val/b.png", "val/c.png", "val/d.png"], "")
    files |= {"val/a.txt": ROW, "val/a.xml": voc(), "val/c.json": {"shapes": []}}
    files |= {"val/d.xml": voc(more="<difficult>1</difficult>"), "val/readme.txt": "1 note"}
    files |= {"val/labels/gone/validation.txt": ROW}
    read(tmp_path, files)
    for word in (
        "2 of 5 images had no label file",
        "pictures share a label file",
        "second format are not read",
        "no known label format",
        "marked difficult",
        f"belong to no picture are left out: {tmp_path}/val/labels/gone/validation.txt\n",
    ):
        assert word in caplog.text


def test_two_label_files_must_agree(tmp_path, caplog):
    files = {"val/images/a.png": "", "val/images/a.txt": ROW, "val/labels/a.txt": ROW + "\r\n"}
    assert read(tmp_path, files) == {"val/images/a.png": DOG}
    with pytest.raises(RequestError):
        read(tmp_path, {"val/images/a.txt": SWAPPED_ROW})
    assert "labels/a.txt has other labels for the same picture" in caplog.text
    assert read(tmp_path, {}, annotations="val/labels") == {"val/images/a.png": DOG}


def test_bad_voc_files_are_all_named(tmp_path, caplog):
    files = {f"val/{stem}.png": "" for stem in "abc"}
    files |= {"val/a.xml": voc(xmax="10"), "val/b.xml": voc()[:40], "val/c.xml": voc(name="")}
    with pytest.raises(RequestError, match="3 faults"):
        read(tmp_path, files)
    for cause in ("a.xml, object 1: the width is -40", "b.xml: it is not well", "no class name"):
        assert cause in caplog.text


@pytest.mark.parametrize(
    "lists",
    [
        {"val/labels/classes.txt": "\ufeffDog \r\n\r\ncat\r\n"},
        {"val/classes.txt": "dog\nperson\ntv\ncat"},
        {"val/labels/_darknet.labels": "dog\ncat"},
        {"val/labels/pets.names": "dog\ncat"},
        {"obj.names": "dog\ncat", "coco.names": "cat\ndog"},
        {"data.yaml": "nc: 2\nnames: ['dog', 'no']"},
        {"pets.yml": "names:\n  1: cat\n  0: dog", "compose.yaml": "services: ["},
        {
            "val/notes.json": {"categories": [{"id": 0, "name": "dog"}]},
            "val/classes.txt": "cat\ndog",
        },
        {"val/labels/classes.txt": "dog\ncat", "classes.txt": "cat\ndog"},
    ],
)
def test_class_numbers_go_through_the_labels_own_list(tmp_path, lists):
    files = {"val/images/a.png": "", "val/labels/a.txt": SWAPPED_ROW, **lists}
    assert read(tmp_path, files) == {"val/images/a.png": DOG}


def test_each_folder_has_its_own_class_list(tmp_path):
    files = {"val/x/a.png": "", "val/x/a.txt": ROW, "val/x/classes.txt": "cat\ndog"}
    files |= {"val/y/a.png": "", "val/y/a.txt": SWAPPED_ROW, "val/y/classes.txt": "dog"}
    assert read(tmp_path, files) == {"val/x/a.png": DOG, "val/y/a.png": DOG}


def test_class_lists_that_do_not_fit(tmp_path, caplog):
    files = {"val/a.png": "", "val/a.txt": ROW, "val/classes.txt": "Katze\nHund"}
    assert read(tmp_path, files) == {"val/a.png": DOG}
    assert "matched by their order: 'Hund' counts as 'dog'" in caplog.text
    with pytest.raises(RequestError, match="not among the 2 labels of the model: 'Hund'"):
        read(tmp_path, {"val/classes.txt": "dog\nHund"})
    with pytest.raises(RequestError, match="list different classes"):
        read(tmp_path, {"val/obj.names": "cat\ndog"})
    assert read(tmp_path, {}, label_names="val/obj.names") == {"val/a.png": DOG}
    with pytest.raises(RequestError):
        read(tmp_path, {"short.txt": "dog"}, label_names="short.txt")
    assert "class 1 is not among the 1 of" in caplog.text


@pytest.mark.parametrize(
    ("images", "files"),
    [
        ("data/test.txt", {"data/test.txt": "\ufeffdata/obj/a.png \r\n\r\ndata/obj/a.png\r\n"}),
        ("data/test.txt", {"data/test.txt": '"C:\\darknet\\data\\obj\\a.png"'}),
        ("data/test.txt", {"data/test.txt": "/content/darknet/data/obj/a.png"}),
        ("data/test.txt", {"data/test.txt": "./obj/a.png"}),
        ("data/x.data", {"data/x.data": "valid = data/v.list", "data/v.list": "data/obj/a.png"}),
        (
            "x.yaml",
            {"x.yaml": "path: data\nval: v.txt\nnames: [cat, dog]", "data/v.txt": "obj/a.png"},
        ),
    ],
)
def test_a_list_names_the_pictures(tmp_path, images, files):
    pictures = {"data/obj/a.png": "", "data/obj/a.txt": ROW, "data/obj/for training.png": ""}
    assert read(tmp_path, pictures | files, images) == {"data/obj/a.png": DOG}


def test_a_list_takes_the_names_of_its_data_file(tmp_path):
    files = {"data/obj/a.png": "", "data/obj/a.txt": SWAPPED_ROW, "data/test.txt": "data/obj/a.png"}
    files |= {"data/x.data": "valid=data/test.txt\nnames=data/x.names", "data/x.names": "dog\ncat"}
    assert read(tmp_path, files, "data/test.txt") == {"data/obj/a.png": DOG}


def test_roboflows_yaml_and_a_voc_image_set(tmp_path):
    files = {"r/data.yaml": "val: ../valid/images\nnames: [cat, dog]", "r/valid/images/a.png": ""}
    assert read(tmp_path, files | {"r/valid/labels/a.txt": ROW}, "r/data.yaml") == {
        "r/valid/images/a.png": DOG
    }
    files = {
        "v/JPEGImages/a.jpg": "",
        "v/Annotations/a.xml": voc(),
        "v/ImageSets/Main/val.txt": "a",
    }
    assert read(tmp_path, files, "v/ImageSets/Main/val.txt") == {"v/JPEGImages/a.jpg": DOG}


@pytest.mark.parametrize(
    ("files", "images", "message"),
    [
        ({"val/notes": ""}, "val", "holds no images"),
        ({"val/a.png": ""}, "val", "no labelled objects"),
        ({"test.txt": "\n"}, "test.txt", "lists no pictures"),
        ({"test.txt": "gone/a.png"}, "test.txt", "none of the images is there"),
        ({"test.txt": "a.png".encode("utf-16")}, "test.txt", "not UTF-8"),
        ({"c.json": {}}, "c.json", "Labels go to --annotations"),
    ],
)
def test_nothing_to_score_has_a_cause(tmp_path, files, images, message):
    with pytest.raises(RequestError, match=message):
        read(tmp_path, files, images)


def test_a_missing_picture_is_not_taken_from_another_folder(tmp_path):
    files = {"data/test.txt": "data/obj/dog.jpg\ndata/obj/a.png", "data/dog.jpg": ""}
    files |= {"data/obj/a.png": "", "data/obj/a.txt": ROW, "data/obj/dog.txt": ROW}
    found = read(tmp_path, files, "data/test.txt")
    assert found == {"data/obj/dog.jpg": DOG, "data/obj/a.png": DOG}


@pytest.mark.parametrize(
    ("name", "text"),
    [("obj.data", "train = data/train.txt"), ("data.yaml", "train: train.txt\nnames: [cat, dog]")],
)
def test_cvat_has_only_a_training_set(tmp_path, caplog, name, text):
    files = {name: text, "train.txt": "data/set/a.png", "set/a.png": "", "set/a.txt": ROW}
    assert read(tmp_path, files, name) == {"set/a.png": DOG}
    assert "its training set is scored" in caplog.text


@pytest.mark.parametrize("stem", ["my%20dog%20(%C3%A9)", "0f6142fb-my_dog_%C3%A9"])
def test_label_studio_renames_its_files(tmp_path, caplog, stem):
    files = {"val/my dog (\u00e9).png": "", f"val/labels/{stem}.txt": ROW}
    assert list(read(tmp_path, files).values()) == [DOG]
    assert "names that Label Studio gives" in caplog.text
    with pytest.raises(RequestError, match="no labelled objects"):  # it could be either's
        read(tmp_path, {"val/my_dog_\u00e9.png": ""})


@pytest.mark.parametrize(
    "row",
    [
        "1 0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75 0.9 7",  # a turned box, a score and a track id
        "1 0.5 0.5 0.5 0.5 0.4 0.4 2 0.6 0.6 1 7",  # keypoints and a track id
    ],
)
def test_a_track_id_after_a_long_row(tmp_path, row):
    assert read(tmp_path, {"val/a.png": "", "val/a.txt": row}) == {"val/a.png": DOG}


def test_cvats_turned_box_in_pascal_voc(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    found = read(tmp_path, {"val/a.png": "", "val/a.xml": voc(more=turn)})
    assert found == {"val/a.png": [("dog", 75, 0, 125, 100)]}
