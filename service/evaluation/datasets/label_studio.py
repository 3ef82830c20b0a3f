"""Label Studio's own exports: JSON, JSON-MIN and CSV. Positions are percent of the picture."""

import json
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, FiniteFloat, PositiveFloat

from ...imaging.folders import SUFFIXES
from .annotation import (
    Annotation,
    ClassList,
    Corners,
    Object,
    box_around,
    box_around_turned,
    box_of_size,
    pack,
)
from .remarks import BadLabel, Remarks
from .tables import Table


class _Region(BaseModel):
    id: str | int | None = None
    value: dict[str, Any] = {}
    original_width: Any = None
    original_height: Any = None


class _Work(BaseModel):
    """One annotator's, on one picture."""

    result: list[_Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Work] = []


class _Rectangle(BaseModel):
    x: FiniteFloat
    y: FiniteFloat
    width: FiniteFloat
    height: FiniteFloat
    rotation: FiniteFloat = 0


class _Polygon(BaseModel):
    points: list[tuple[FiniteFloat, FiniteFloat]]


class _Size(BaseModel):
    original_width: PositiveFloat
    original_height: PositiveFloat


def is_label_studio(first: dict[str, Any]) -> bool:
    return "data" in first or "annotation_id" in first or "id" in first


def read_label_studio(tasks: list[Any], path: Path, remarks: Remarks) -> list[Annotation]:
    classes, annotations = ClassList(path, "none"), []
    for index, entry in enumerate(tasks, 1):
        with remarks.reading(place := f"{path}, task {index}"):
            is_whole = not isinstance(entry, dict) or "data" in entry
            data, shapes = _from_json(entry, place, remarks) if is_whole else _from_min(entry)
            if shapes is None:
                continue
            objects = []
            for shape in shapes:
                if not shape.keys() & {"x", "points", "rle"}:
                    continue  # it is about the whole picture
                labels = next((v for k, v in shape.items() if k.endswith("labels") and v), None)
                if isinstance(labels, list) and (box := _box(shape)):
                    objects += [Object(classes.number_for(str(one)), box) for one in labels]
                else:
                    remarks.warn("regions that have no box or no label are left out", place)
            annotations.append(Annotation(_picture(data), classes, pack(objects), None, True))
    return annotations


def read_table(table: Table, remarks: Remarks) -> list[Annotation]:
    """A row is a task of JSON-MIN, with the JSON of its shapes in a cell."""
    tasks: dict[str, dict[str, Any]] = {}
    for line, text in table.rows[1:]:
        with remarks.reading(place := f"{table.path}, line {line}"):
            if cells := table.record(text, table.first_row):
                tasks[place] = cells
    with_shapes = {key for task in tasks.values() for key in task if task[key].startswith("[{")}
    for place, task in tasks.items():
        with remarks.reading(place):
            task.update({key: _shapes_in(task[key]) for key in with_shapes & task.keys()})
    return read_label_studio(list(tasks.values()), table.path, remarks)


def _shapes_in(cell: str) -> Any:
    try:
        return json.loads(cell)
    except (ValueError, RecursionError) as error:
        raise BadLabel(f"its shapes are not JSON: {error}") from None


def _from_json(entry: Any, place: str, remarks: Remarks) -> tuple[dict, list[dict] | None]:
    """A task's data and shapes; None if nobody has labelled it."""
    task = _Task.model_validate(entry)
    works = [work for work in task.annotations if not work.was_cancelled]
    works = [work for work in works if work.ground_truth] or works
    if not works:
        return task.data, None
    if len(works) > 1:
        remarks.warn("of a task's several annotations, only the last counts", place)
    shapes: dict[object, dict[str, Any]] = {}  # a shape and its label may be two entries of one id
    for region in works[-1].result:
        size = region.model_dump(include=set(_Size.model_fields))
        shapes.setdefault(region.id or object(), {}).update(region.value | size)
    return task.data, list(shapes.values())


def _from_min(entry: dict[str, Any]) -> tuple[dict, list[dict]]:
    lists = (value for value in entry.values() if isinstance(value, list))
    return entry, [shape for shapes in lists for shape in shapes if isinstance(shape, dict)]


def _picture(data: dict[str, Any]) -> str:
    """The project chooses the key. Its value is a URL, such as `/data/local-files/?d=val/a.jpg`."""
    for value in data.values():
        name = unquote(str(value).rpartition("?d=")[2].partition("?")[0])
        if PurePosixPath(name).suffix.lower() in SUFFIXES:
            return name
    raise BadLabel("it names no picture")


def _box(shape: dict[str, Any]) -> Corners | None:
    if "points" in shape:
        points = _Polygon.model_validate(shape).points
        return box_around([value / 100 for point in points for value in point])
    if "height" not in shape:
        return None
    at = _Rectangle.model_validate(shape)
    width = height = 1.0
    if at.rotation:  # it turns about its first corner, in pixels
        size = _Size.model_validate(shape)
        width, height = size.original_width, size.original_height
    box = box_of_size(at.x * width, at.y * height, at.width * width, at.height * height)
    x1, y1, x2, y2 = box_around_turned(box, at.rotation, pivot=box[:2])
    return x1 / width / 100, y1 / height / 100, x2 / width / 100, y2 / height / 100
