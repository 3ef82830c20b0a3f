"""One file with the labels of all pictures."""

import json

import pytest

from tests.service.evaluation.support import DOG, coco, read
from tests.service.evaluation.test_label_files import CREATEML
from yoloserve.service.errors import RequestError

PERCENT = {"x": 25, "y": 25, "width": 50, "height": 50}
SIZE = {"original_width": 200, "original_height": 100}
TURNED = {"x": 75, "y": 25, "width": 25, "height": 100, "rotation": 90}
FRACTIONS = dict.fromkeys(["center_x", "center_y", "width", "height"], 0.5)


def cvat(shape):
    return (
        f'<annotations><image name="a.png" width="200" height="100">{shape}</image></annotations>'
    )


def studio(*values, image="/data/upload/4/0f3a9c1e-a.png"):
    result = [{"id": "r", "value": value, **SIZE} for value in values]
    works = [{"result": result}, {"result": [], "was_cancelled": True}]
    return [{"id": 1, "data": {"photo": image}, "annotations": works}]


def studio_table(delimiter):
    shapes = json.dumps([PERCENT | {"rectanglelabels": ["dog"]}]).replace('"', '""')
    rows = ["annotation_id", "image", "label"], ["1", "/data/upload/1/a.png", f'"{shapes}"']
    return "\n".join(map(delimiter.join, rows))


def ndjson(**annotations):
    lines = [
        {"type": "dataset", "class_names": {"0": "cat", "1": "dog"}},
        {"type": "image", "file": "b.png", "split": "train"},
        {"type": "image", "file": "a.png", "split": "val", "annotations": annotations},
    ]
    return "\n".join(map(json.dumps, lines))


EXPORTS = [
    ("c.json", coco()),
    ("c.json", json.dumps(coco(image_id="7", iscrowd=None, size=(None, 0))).encode("utf-8-sig")),
    ("c.json", coco(bbox=[], segmentation=[[50, 25, 150, 25, 99, 75]])),
    ("c.json", coco(names=("pets", "x", "DOG"), first_id=0)),
    ("c.json", coco("..\\..\\studio\\media\\a.png")),
    ("c.json", coco("/home/ann/A.JPG")),
    ("c.xml", cvat('<tag label="day"/><box label="dog" xtl="50" ytl="25" xbr="150" ybr="75"/>')),
    ("c.xml", cvat('<box label="dog" xtl="75" ytl="0" xbr="125" ybr="100" rotation="90"/>')),
    ("c.xml", cvat('<polygon label="dog" points="50,25;150,30;99.5,75"/>')),
    ("c.xml", cvat('<ellipse label="dog" cx="100" cy="50" rx="25" ry="50" rotation="90"/>')),
    ("c.xml", cvat('<mask label="dog" rle="1" left="50" top="25" width="100" height="50"/>')),
    ("c.json", studio(PERCENT | {"rectanglelabels": ["dog"]})),
    ("c.json", studio(PERCENT, PERCENT | {"labels": ["dog"]}, image="/local-files/?d=v%2Fa.png")),
    ("c.json", studio(TURNED | {"rectanglelabels": ["dog"]})),
    ("c.json", studio({"points": [[25, 25], [75, 25], [50, 75]], "polygonlabels": ["dog"]})),
    ("c.json", [{"id": 1, "image": "a.png", "label": [PERCENT | {"rectanglelabels": ["dog"]}]}]),
    ("c.json", CREATEML),
    ("c.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n\na.png,200,100,dog,50,25,150,75"),
    ("c.csv", "Class;Filename;xmin;ymin;xmax;ymax\r\ndog;a.png;50,0;25;150;75\r\n;;;;;"),
    ("c.csv", "a.png,50,25,150,75,dog\n"),
    ("c.csv", studio_table(",")),
    ("c.tsv", studio_table("\t")),
    ("c.json", coco("/data/local-files/?d=%61.png")),
    ("c.json", coco(bbox=[75, 0, 50, 100], attributes={"rotation": 90.0})),
    ("c.ndjson", ndjson(boxes=[[1, 0.5, 0.5, 0.5, 0.5]])),
    ("c.ndjson", ndjson(segments=[[1, 0.25, 0.25, 0.75, 0.25, 0.5, 0.75]])),
    ("c.txt", "a.png 50,25,150,75,1\n"),
    (
        "c.json",
        [
            {
                "frame_id": 1,
                "filename": "data/a.png",
                "objects": [{"name": "dog", "relative_coordinates": FRACTIONS}],
            }
        ],
    ),
]


@pytest.mark.parametrize(("name", "content"), EXPORTS)
def test_each_tools_export(tmp_path, name, content):
    assert read(tmp_path, {"val/a.png": "", name: content}, annotations=name) == {"val/a.png": DOG}


def test_cvats_tracks(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="50" ytl="25" xbr="150" ybr="75"/>'
    boxes = box.format(0, 0) + box.format(1, 1)
    track = f'<annotations><track label="dog">{boxes}</track></annotations>'
    files = {"val/frame_000000.PNG": "", "val/frame_000001.PNG": "", "annotations.xml": track}
    assert list(read(tmp_path, files).values()) == [DOG, []]


@pytest.mark.parametrize("name", ["val/_annotations.coco.json", "annotations/instances_val.json"])
def test_an_export_in_its_usual_place_is_found(tmp_path, name):
    files = {"val/a.png": "", name: coco(), "annotations/instances_train.json": {}}
    assert read(tmp_path, files) == {"val/a.png": DOG}


def test_roboflows_splits_have_an_export_each(tmp_path):
    files = {"set/valid/a.png": "", "set/valid/_annotations.coco.json": coco()}
    assert read(tmp_path, files, "set") == {"set/valid/a.png": DOG}
    with pytest.raises(RequestError, match=r"could be .*test/_ann.*valid/_ann"):
        read(tmp_path, {"set/test/b.png": "", "set/test/_annotations.coco.json": {}}, "set")


@pytest.mark.parametrize(
    ("names", "first_id", "labels", "label"),
    [
        (("a", "A"), 1, ("A", "a"), "A"),
        (("A", "a"), 1, ("a", "A"), "a"),
        (("cat", "couch"), 1, ("sofa", "cat"), "sofa"),
        (("cat", "dog"), 1, ("dont_show dog", "cat"), "dont_show dog"),
        (("1", "2", "3"), 1, ("0", "1", "2"), "1"),  # in the order of the ids
        (("1", "0"), 1, ("0", "1"), "0"),  # these names are the model's numbers
        (("1", "3"), 1, ("3", "1"), "3"),
        (("background", "cat", "dog"), 0, ("0", "1"), "1"),
    ],
)
def test_categories_meet_the_models_labels(tmp_path, names, first_id, labels, label):
    files = {"val/a.png": "", "c.json": coco(names=names, first_id=first_id)}
    assert read(tmp_path, files, annotations="c.json", labels=labels)["val/a.png"][0][0] == label


def test_roboflows_parent_category_may_have_its_childs_name(tmp_path):
    export = coco(names=("dog", "dog"), first_id=0, category_id=1)
    export["categories"][1]["supercategory"] = "dog"
    found = read(tmp_path, {"val/a.png": "", "c.json": export}, annotations="c.json", labels=("0",))
    assert found["val/a.png"][0][0] == "0"


@pytest.mark.parametrize(
    ("labels", "message"),
    [(("DOG", "Dog", "cat"), "could be the model's 'DOG'"), (("0", "1", "2"), "not among the 3")],
)
def test_a_category_with_no_one_label_is_refused(tmp_path, labels, message):
    with pytest.raises(RequestError, match=message):
        read(tmp_path, {"val/a.png": "", "c.json": coco()}, annotations="c.json", labels=labels)


def test_pictures_of_one_name_are_told_apart_by_their_folders(tmp_path, caplog):
    files = {"val/x/a.png": "", "val/y/a.png": "", "c.json": coco("D:\\set\\y\\a.png")}
    assert read(tmp_path, files, annotations="c.json") == {"val/y/a.png": DOG}
    assert "1 of 2 images are not in" in caplog.text
    with pytest.raises(RequestError):
        read(tmp_path, {"c.json": coco("D:\\set\\a.png")}, annotations="c.json")
    assert "x/a.png or " in caplog.text


def test_a_name_with_an_accent_as_macos_stores_it(tmp_path):
    files = {"val/\u00e9.png": "", "c.json": coco("e\u0301.png")}
    assert read(tmp_path, files, annotations="c.json") == {"val/\u00e9.png": DOG}


def test_a_list_picks_from_an_export(tmp_path, caplog):
    export = coco("val/a.png")
    export["images"].append({"id": 8, "file_name": "train/a.png"})
    files = {"val/a.png": "", "train/a.png": "", "c.json": export, "test.txt": "val/a.png"}
    assert read(tmp_path, files, "test.txt", "c.json") == {"val/a.png": DOG}
    assert "not listed are left out: train/a.png" in caplog.text


@pytest.mark.parametrize(
    ("export", "box", "warning"),
    [
        (coco(size=(400, 200)), (25, 12, 75, 38), "is 200x100, not 400x200"),
        (coco(size=(100, 200)), (50, 25, 150, 75), "EXIF"),
        (coco(size=(416, 416)), (50, 25, 150, 75), "is 200x100, not 416x416"),
        (coco(bbox=[0.2, 0.2, 0.5, 0.5]), (0, 0, 1, 1), "seem to be in fractions"),
        (coco(bbox=[150, 25, 200, 75]), (150, 25, 350, 100), "far outside"),
    ],
)
def test_boxes_that_do_not_fit_their_picture(tmp_path, caplog, export, box, warning):
    found = read(tmp_path, {"val/a.png": "", "c.json": export}, annotations="c.json")
    assert (found, warning in caplog.text) == ({"val/a.png": [("dog", *box)]}, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.json", "{", "is not JSON"),
        ("c.json", "[" * 100_000, "is not JSON"),
        ("c.json", {"images": []}, "not in COCO's format: categories"),
        ("c.json", [1], "holds no labels"),
        ("c.json", coco(bbox=[50, 25, -1, 50]), "annotations[0]: the width is -1"),
        ("c.json", coco(bbox=[50, 25]), "annotations[0]: bbox"),
        ("c.json", coco(image_id=8), "its image 8 is not listed"),
        ("c.json", coco(category_id=9), "its category 9 is not listed"),
        ("c.json", coco() | {"images": [{"id": 7, "file_name": n} for n in "ab"]}, "two images"),
        ("c.json", [{"image_id": 1, "category_id": 1, "bbox": []}], "do not name their pictures"),
        ("c.xml", "<annotation/>", "give --annotations their folder"),
        ("c.csv", "image,x,y,w,h", "lacks the column titles"),
        ("c.csv", "annotation_id,label\n1,[{}]\n2,x", "line 3: its shapes are not JSON"),
        ("c.ndjson", "", "c.ndjson: Invalid JSON"),
        ("c.ndjson", ndjson(boxes=[[2, 0.5, 0.5, 0.5, 0.5]]), "line 3: [2.0, 0.5"),
        ("c.csv", 'filename,class,xmin,ymin,xmax,ymax\n"a.png', "line 2: it is not a row of CSV"),
        ("c.txt", "a.png 50,25,150,75", "line 1: it is not a picture's name and then boxes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_export_has_a_cause(tmp_path, caplog, name, content, cause):
    with pytest.raises(RequestError):
        read(tmp_path, {"val/a.png": "", name: content}, annotations=name)
    assert cause in caplog.text
