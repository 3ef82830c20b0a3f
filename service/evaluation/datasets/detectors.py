"""The JSON that detectors save: `detect --json`, `detect --save-coco`, and Darknet's `-out`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter

from .annotation import (
    Annotation,
    ClassList,
    Object,
    box_of_centre,
    box_of_corners,
    box_of_size,
    pack,
    stated_size,
)
from .remarks import BadLabel, Remarks

SCORED = "a detector's scores are ignored, so each of its boxes counts as an object"


class _Corners(BaseModel):
    x1: FiniteFloat
    y1: FiniteFloat
    x2: FiniteFloat
    y2: FiniteFloat


class _Detection(BaseModel):
    label: str
    box: _Corners


class _Reply(BaseModel):
    name: str
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None
    detections: list[_Detection] | None = None  # none for a file that could not be read


class _Result(BaseModel):
    image_id: int | str
    file_name: str
    category_id: int = Field(ge=0, lt=2**31)
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class _Fractions(BaseModel):
    center_x: FiniteFloat
    center_y: FiniteFloat
    width: FiniteFloat
    height: FiniteFloat


class _DarknetObject(BaseModel):
    name: str
    relative_coordinates: _Fractions


class _DarknetFrame(BaseModel):
    filename: str
    objects: list[_DarknetObject]


def read_replies(images: Any, path: Path, remarks: Remarks) -> list[Annotation]:
    classes, annotations = ClassList(path, "none"), []
    remarks.warn(SCORED, path)
    for index, entry in enumerate(TypeAdapter(list).validate_python(images)):
        with remarks.reading(f"{path}, images[{index}]"):
            reply = _Reply.model_validate(entry)
            if reply.detections is not None:
                objects = pack(
                    Object(classes.number_for(one.label), box_of_corners(**one.box.model_dump()))
                    for one in reply.detections
                )
                size = stated_size(reply.width, reply.height)
                annotations.append(Annotation(reply.name, classes, objects, size))
    return annotations


def read_coco_results(results: list[Any], path: Path, remarks: Remarks) -> list[Annotation]:
    if "file_name" not in results[0]:
        raise BadLabel(
            "it holds COCO results, which do not name their pictures. Give a whole COCO dataset, "
            "with `images` and `categories`"
        )
    pictures: dict[tuple[int | str, str], list[Object]] = {}
    remarks.warn(SCORED, path)
    for index, entry in enumerate(results, 1):
        with remarks.reading(f"{path}, result {index}"):
            result = _Result.model_validate(entry)
            found = Object(result.category_id, box_of_size(*result.bbox))
            pictures.setdefault((result.image_id, result.file_name), []).append(found)
    classes = ClassList(path, "results")
    return [Annotation(name, classes, pack(objects)) for (_, name), objects in pictures.items()]


def read_darknet_output(frames: list[Any], path: Path, remarks: Remarks) -> list[Annotation]:
    classes, annotations = ClassList(path, "none"), []
    remarks.warn(SCORED, path)
    for index, entry in enumerate(frames, 1):
        with remarks.reading(f"{path}, frame {index}"):
            frame, objects = _DarknetFrame.model_validate(entry), []
            for one in frame.objects:
                at = one.relative_coordinates
                box = box_of_centre(at.center_x, at.center_y, at.width, at.height)
                objects.append(Object(classes.number_for(one.name), box))
            annotation = Annotation(frame.filename, classes, pack(objects), in_fractions=True)
            annotations.append(annotation)
    return annotations
