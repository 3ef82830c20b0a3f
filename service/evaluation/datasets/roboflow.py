"""Roboflow's own files: `_annotations.csv`, and the `_annotations.txt` of "YOLO v4 PyTorch"."""

import re
from pathlib import Path

from ...imaging.folders import SUFFIXES
from .annotation import Annotation, ClassList, Object, box_of_corners, number, pack, stated_size
from .remarks import BadLabel, Remarks, read_rows
from .tables import Table
from .voc import CORNERS

COLUMNS = ("filename", "class", *CORNERS)
UNTITLED = ["filename", *CORNERS, "class"]
BOX = re.compile(r"\s+(-?[\d.]+(?:,-?[\d.]+){3}),(\d{1,6})(?!\S)")  # x1,y1,x2,y2,class


def read_csv(table: Table, remarks: Remarks) -> list[Annotation]:
    """A row for each object. "TensorFlow" has a row of titles, and "RetinaNet Keras" has none."""
    titles, rows = table.first_row, table.rows[1:]
    if titles and Path(titles[0]).suffix in SUFFIXES:
        titles, rows = UNTITLED, table.rows
    if missing := [title for title in COLUMNS if title not in titles]:
        raise BadLabel(f"its first row lacks the column titles {', '.join(missing)}")
    classes = ClassList(table.path, "none")
    pictures: dict[tuple[str, tuple[float, float] | None], list[Object]] = {}
    for line, text in rows:
        with remarks.reading(f"{table.path}, line {line}"):
            if not (row := table.record(text, titles)):
                continue
            size = stated_size(*(number(row.get(key, "0"), key) for key in ("width", "height")))
            objects = pictures.setdefault((row.get("filename", ""), size), [])
            if any(row.get(key) for key in COLUMNS[1:]):
                box = box_of_corners(*(number(row.get(key), key) for key in CORNERS))
                objects.append(Object(classes.number_for(row.get("class")), box))
    return [Annotation(name, classes, pack(some), size) for (name, size), some in pictures.items()]


def read_box_list(path: Path, classes: ClassList, remarks: Remarks) -> list[Annotation]:
    """A row for each picture: its name, and then its boxes."""
    annotations = []
    for line, text in read_rows(path):
        with remarks.reading(f"{path}, line {line}"):
            name, *parts = BOX.split(text)
            if "".join(parts[2::3]).strip() or re.search(r"\s-?[\d.]+,", name):
                raise BadLabel("it is not a picture's name and then boxes as x1,y1,x2,y2,class")
            objects = [
                Object(int(kind), box_of_corners(*map(number, corners.split(","), CORNERS)))
                for corners, kind in zip(parts[::3], parts[1::3], strict=True)
            ]
            annotations.append(Annotation(name, classes, pack(objects)))
    return annotations
