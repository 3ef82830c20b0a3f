"""Label files, read and written: COCO's JSON and Darknet's `.txt` beside each image."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError

from ..errors import RequestError
from ..logs import printable
from ..results import ImageResult

# Darknet's names for six COCO classes, and COCO's own.
COCO_SPELLINGS = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}
COCO_IDS = [i for i in range(1, 91) if i not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


@dataclass(frozen=True)
class Truth:
    """One labelled object. `box` is left, top, width, height."""

    class_id: int
    box: Sequence[float]
    crowd: bool = False


class _Image(BaseModel):
    id: int | str
    file_name: str


class _Category(BaseModel):
    id: int
    name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False


class _Coco(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read_coco(path: Path, images: Path, labels: Sequence[str]) -> dict[Path, list[Truth]]:
    """Each image's objects, in pixels."""
    try:
        coco = _Coco.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise RequestError(
            f"{path} is not in COCO's format: {place}: {error.errors()[0]['msg']}"
        ) from None
    except ValueError as error:
        raise RequestError(f"{path} is not JSON: {error}") from None
    files = {image.id: images / image.file_name.replace("\\", "/") for image in coco.images}
    classes = _match_classes(coco, labels, path)
    truths: dict[Path, list[Truth]] = {file: [] for file in files.values()}
    for item in coco.annotations:
        if item.image_id not in files or item.category_id not in classes:
            raise RequestError(
                f"{path} has an annotation of image {item.image_id!r} and category "
                f"{item.category_id}, but does not list them both"
            )
        truths[files[item.image_id]].append(
            Truth(classes[item.category_id], item.bbox, item.iscrowd)
        )
    return truths


def _match_classes(coco: _Coco, labels: Sequence[str], path: Path) -> dict[int, int]:
    """By name; or, for a model whose labels are only numbers, in the order of the ids."""

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", COCO_SPELLINGS.get(name.casefold(), name.casefold()))

    known = {plain(label): index for index, label in enumerate(labels)}
    classes = {c.id: known[plain(c.name)] for c in coco.categories if plain(c.name) in known}
    used = {item.category_id for item in coco.annotations}
    if not (unknown := [c.name for c in coco.categories if c.id in used - classes.keys()]):
        return classes
    if all(label.isdigit() for label in labels) and len(coco.categories) == len(labels):
        return {key: index for index, key in enumerate(sorted(c.id for c in coco.categories))}
    raise RequestError(
        f"{path} has categories that are not among the model's labels: {', '.join(unknown[:8])}. "
        "Give --names a file with the categories' names in the model's order."
    )


def read_darknet(files: Sequence[Path], classes: int) -> dict[Path, list[Truth]]:
    """Each image's objects, in fractions of its size. An image with no label file has none."""
    texts = {
        path.with_suffix(""): path
        for folder in {file.parent for file in files}
        for path in folder.iterdir()
        if path.suffix.lower() == ".txt"
    }
    truths: dict[Path, list[Truth]] = {file: [] for file in files}
    for file in (file for file in files if file.with_suffix("") in texts):
        path = texts[file.with_suffix("")]
        for number, line in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), 1):
            if line.strip():
                truths[file].append(_darknet_row(line, classes, f"{path}, line {number}"))
    return truths


def _darknet_row(line: str, classes: int, where: str) -> Truth:
    try:
        kind, x, y, width, height = map(float, line.split())
    except ValueError:
        kind = x = y = width = height = math.nan
    if not (
        kind.is_integer()
        and 0 <= kind < classes
        and all(0 <= v <= 1.5 for v in (x, y, width, height))
    ):
        raise RequestError(
            f"{where}: {line[:60]!r} is not a class from 0 to {classes - 1} and then a centre's x "
            "and y, a width and a height as fractions, with spaces between, in UTF-8"
        )
    return Truth(int(kind), (x - width / 2, y - height / 2, width, height))


def darknet_labels(found: ImageResult) -> str:
    return "".join(
        f"{class_id} {(x1 + x2) / 2 / found.width:.6f} {(y1 + y2) / 2 / found.height:.6f} "
        f"{(x2 - x1) / found.width:.6f} {(y2 - y1) / found.height:.6f}\n"
        for class_id, _, (x1, y1, x2, y2) in found.detections.to_list()
        if x2 > x1 and y2 > y1
    )


def coco_results(
    files: Sequence[Path], results: Mapping[Path, ImageResult], labels: Sequence[str]
) -> list[dict[str, Any]]:
    """Image ids are the numbers that the file names end in, or else positions from 1.

    Category ids are COCO's for a model with COCO's classes, or else class numbers from 1.
    """
    numbers = [int(m[0]) for file in files if (m := re.search(r"[0-9]{1,15}$", file.stem))]
    ids = numbers if len(set(numbers)) == len(files) else range(1, len(files) + 1)
    is_coco = len(labels) == len(COCO_IDS) and (labels[0], labels[-1]) == ("person", "toothbrush")
    return [
        {
            "image_id": image,
            "file_name": printable(file.name),
            "category_id": COCO_IDS[class_id] if is_coco else class_id + 1,
            "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
            "score": round(score, 5),
        }
        for image, file in zip(ids, files, strict=True)
        if file in results
        for class_id, score, (x1, y1, x2, y2) in results[file].detections.to_list()
    ]
