"""Create ML's JSON. labelImg writes a file for each picture, and Roboflow one for all."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat, TypeAdapter

from .annotation import Annotation, ClassList, Object, box_of_centre, pack
from .remarks import Remarks


class _Coordinates(BaseModel):
    x: FiniteFloat  # of the centre, in pixels
    y: FiniteFloat
    width: FiniteFloat
    height: FiniteFloat


class _Object(BaseModel):
    label: str
    coordinates: _Coordinates


class _Picture(BaseModel):
    image: str
    annotations: list[_Object]


_PICTURES = TypeAdapter(list[_Picture])


def is_createml(body: Any) -> bool:
    first = body[0] if isinstance(body, list) and body else None
    return isinstance(first, dict) and first.keys() >= {"image", "annotations"}


def read_createml(body: Any, path: Path, classes: ClassList, remarks: Remarks) -> list[Annotation]:
    annotations = []
    for picture in _PICTURES.validate_python(body):
        objects = []
        for index, item in enumerate(picture.annotations, 1):
            with remarks.reading(f"{path}, object {index} of {picture.image}"):
                box = box_of_centre(**item.coordinates.model_dump())
                objects.append(Object(classes.number_for(item.label), box))
        annotations.append(Annotation(picture.image, classes, pack(objects)))
    return annotations
