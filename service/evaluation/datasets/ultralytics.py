"""Ultralytics' NDJSON: a line for the dataset, and then one for each picture, with YOLO rows."""

from pathlib import Path

from pydantic import BaseModel, FiniteFloat

from .annotation import Annotation, ClassList, Object, box_around, box_of_centre, pack
from .remarks import BadLabel, Remarks, read_rows


class _Dataset(BaseModel):
    class_names: dict[int, str]


class _Picture(BaseModel):
    file: str
    split: str = "val"
    annotations: dict[str, list[list[FiniteFloat]]] = {}  # by the kind of shape


def read_ndjson(path: Path, remarks: Remarks) -> list[Annotation]:
    """The validation set, or every picture if there is none."""
    (_, heading), *rows = read_rows(path) or [(1, "")]
    classes = ClassList(path, "yolo", _Dataset.model_validate_json(heading).class_names)
    splits: dict[str, list[Annotation]] = {}
    for line, text in rows:
        with remarks.reading(f"{path}, line {line}"):
            picture = _Picture.model_validate_json(text)
            shapes = picture.annotations.items()
            objects = pack(_object(kind, row, classes) for kind, some in shapes for row in some)
            annotation = Annotation(picture.file, classes, objects, in_fractions=True)
            splits.setdefault(picture.split, []).append(annotation)
    if "val" not in splits:
        return [annotation for some in splits.values() for annotation in some]
    for split in sorted(splits.keys() - {"val"}):
        remarks.warn("splits other than val are left out", split)
    return splits["val"]


def _object(kind: str, row: list[float], classes: ClassList) -> Object:
    if len(row) < 5 or row[0] not in classes.names:
        raise BadLabel(f"{row[:5]} is not a class from `class_names` and then a shape")
    is_polygon = kind in ("segments", "obb")
    return Object(int(row[0]), box_around(row[1:]) if is_polygon else box_of_centre(*row[1:5]))
