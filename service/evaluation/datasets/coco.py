"""A COCO dataset, as COCO, CVAT, Roboflow and Label Studio write it."""

from pathlib import Path
from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict  # pydantic refuses that of Python 3.11

from .annotation import (
    Annotation,
    ClassList,
    Corners,
    Object,
    box_around,
    box_around_turned,
    box_of_size,
    number,
    pack,
    stated_size,
)
from .detectors import SCORED
from .remarks import BadLabel, Remarks, first_fault


class _Entry(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    pass


class _Image(_Entry):
    id: int | str = Field(union_mode="left_to_right")  # so that "7" is 7
    file_name: str
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None


class _Category(_Entry):
    id: int
    name: str
    supercategory: Any = None


class _Annotation(TypedDict):
    """There are hundreds of thousands, and a model takes several times as long to make."""

    image_id: Annotated[int | str, Field(union_mode="left_to_right")]
    category_id: int
    iscrowd: NotRequired[bool | None]


class _Boxed(TypedDict):
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


_check_annotation, _check_box = (
    TypeAdapter(with_config(_Entry.model_config)(one)).validator.validate_python
    for one in (_Annotation, _Boxed)
)


class _Outlined(_Entry):
    segmentation: list[list[FiniteFloat]]


class _Dataset(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Any]  # checked one at a time, so that each fault is reported


def without_outline(entry: dict[str, Any]) -> dict[str, Any]:
    """For the JSON parser. Outlines are most of a COCO file, and a box makes them needless."""
    if entry.get("bbox"):
        entry.pop("segmentation", None)
    return entry


def read_coco(body: object, path: Path, remarks: Remarks) -> list[Annotation]:
    """In the order of their ids, which decides between equal scores in COCO's own scorer."""
    try:
        coco = _Dataset.model_validate(body)
    except ValidationError as error:
        raise BadLabel(f"it is not in COCO's format: {first_fault(error)}") from None
    coco.images.sort(key=lambda image: (isinstance(image.id, str), image.id))
    categories = sorted(_by_id(coco.categories, "categories").values(), key=lambda one: one.id)
    images = _by_id(coco.images, "images")
    class_ids = {category.id: index for index, category in enumerate(categories)}
    objects: dict[int | str, list[Object]] = {key: [] for key in images}
    name = str(path)
    for index, entry in enumerate(coco.annotations):
        with remarks.reading(place := f"{name}, annotations[{index}]"):
            item: _Annotation = _check_annotation(entry)
            image, category = item["image_id"], item["category_id"]
            if image not in images:
                raise BadLabel(f"its image {image!r} is not listed under `images`")
            if category not in class_ids:
                raise BadLabel(f"its category {category} is not listed under `categories`")
            if entry.get("score") is not None:
                remarks.warn(SCORED, place)
            objects[image].append(
                Object(class_ids[category], _box(entry), bool(item.get("iscrowd")))
            )

    classes = ClassList(path, "ids", dict(enumerate(one.name for one in categories)))
    if categories and not any(one.class_id == 0 for some in objects.values() for one in some):
        first, *others = categories
        is_parent = any(other.supercategory == first.name for other in others)
        classes.has_parent = is_parent or "background" in first.name.lower()
    return [
        Annotation(one.file_name, classes, pack(objects[key]), stated_size(one.width, one.height))
        for key, one in images.items()
    ]


def _by_id(entries: list[Any], kind: str) -> dict[Any, Any]:
    by_id: dict[Any, Any] = {}
    for entry in entries:
        if by_id.setdefault(entry.id, entry) != entry:
            raise BadLabel(f"two {kind} have the id {entry.id!r}. Give each its own")
    return by_id


def _box(entry: dict[str, Any]) -> Corners:
    if not entry.get("bbox") and entry.get("segmentation"):
        polygons = _Outlined.model_validate(entry).segmentation
        return box_around([value for polygon in polygons for value in polygon])
    box, attributes = box_of_size(*_check_box(entry)["bbox"]), entry.get("attributes")
    if isinstance(attributes, dict) and attributes.get("rotation"):  # CVAT's turned box
        return box_around_turned(box, number(str(attributes["rotation"]), "rotation"))
    return box
