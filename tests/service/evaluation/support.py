"""Label files for one picture of 200 x 100, whose dog fills the box 50, 25, 150, 75."""

import json

import numpy as np

from yoloserve.service.evaluation.datasets import find_pictures, read_dataset
from yoloserve.service.evaluation.datasets.placing import place

LABELS = ("cat", "dog")
DOG = [("dog", 50, 25, 150, 75)]
ROW = "1 0.5 0.5 0.5 0.5\n"


def write(folder, files):
    """Nothing here opens a picture, so one may be empty."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def read(folder, files, images="val", annotations=None, labels=LABELS, label_names=None):
    """Each picture's objects, as the model's label and whole pixels."""
    write(folder, files)
    given = (name and folder / name for name in (annotations, label_names))
    dataset = read_dataset(find_pictures(folder / images), *given, model_classes=len(labels))
    class_maps, found = [dataset.class_map(labels, "the model")], {}
    for file, picture in zip(dataset.files, dataset, strict=True):
        (objects,), doubt = place(picture, (200, 100), class_maps)
        if doubt:
            dataset.remarks.warn(*doubt)
        rows = [(labels[one["class_id"]], *np.rint(one["box"]).tolist()) for one in objects]
        found[file.relative_to(folder).as_posix()] = rows
    dataset.remarks.flush()
    return found


def coco(file_name="a.png", names=LABELS, first_id=1, size=(200, 100), **annotation):
    return {
        "images": [{"id": 7, "file_name": file_name, "width": size[0], "height": size[1]}],
        "categories": [{"id": id, "name": name} for id, name in enumerate(names, first_id)],
        "annotations": [{"image_id": 7, "category_id": 2, "bbox": [50, 25, 100, 50], **annotation}],
    }


def voc(name="dog", xmax="150", more=""):
    corners = f"<xmin>50</xmin><ymin>25.0</ymin><xmax>{xmax}</xmax><ymax>75</ymax>"
    return (
        "<annotation><filename>elsewhere</filename><size><width>200</width><height>100</height>"
        f"</size><object>{more}<name> {name} </name><bndbox>{corners}</bndbox></object>"
        "</annotation>"
    )
