"""Roboflow's two tables: `_annotations.csv`, and the `_annotations.txt` of "YOLO v4 PyTorch"."""

import csv
import re
from pathlib import Path

from .annotation import Annotation, ClassList, Object, box_of_corners, number, pack, stated_size
from .remarks import BadLabel, Remarks, read_rows
from .voc import CORNERS

COLUMNS = ("filename", "class", *CORNERS)
BOX = re.compile(r"\s+(-?[\d.]+(?:,-?[\d.]+){3}),(\d{1,6})(?!\S)")  # x1,y1,x2,y2,class


def read_csv(path: Path, remarks: Remarks) -> list[Annotation]:
    """A row for each object, under a row of titles."""
    (_, heading), *rows = read_rows(path) or [(1, "")]
    delimiter = max(",;\t", key=heading.count)

    def cells(row: str) -> list[str]:
        try:
            return [
                cell.strip() for cell in next(csv.reader([row], delimiter=delimiter, strict=True))
            ]
        except csv.Error as error:
            raise BadLabel(f"it is not a row of CSV: {error}") from None

    titles = cells(heading.lower())
    if missing := [title for title in COLUMNS if title not in titles]:
        raise BadLabel(f"its first row lacks the column titles {', '.join(missing)}")
    classes = ClassList(path, "none")
    pictures: dict[tuple[str, tuple[float, float] | None], list[Object]] = {}
    for line, text in rows:
        with remarks.reading(f"{path}, line {line}"):
            if not any(values := cells(text)):
                continue
            if any(values[len(titles) :]):
                raise BadLabel(f"it has {len(values)} fields under {len(titles)} titles")
            row = dict(zip(titles, values, strict=False))
            size = stated_size(*(number(row.get(key) or "0", key) for key in ("width", "height")))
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
