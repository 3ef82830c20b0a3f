"""`--save-coco` and `--save-coco-dataset`. Each file is written once it is whole."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import orjson

from ...evaluation.datasets.classes import result_category_ids
from ...logs import printable
from ..listing import Input, Listing
from ..saver import Saver, Target
from .output import Detected, Output

DATASET_VERSION = "1"


class _Found(NamedTuple):
    width: int
    height: int
    boxes: list[tuple[int, float, list[float]]]  # class, score and `bbox`, rounded


def _found(file: Detected) -> _Found | None:
    if not file.result:
        return None
    found = file.result.detections.to_list()
    boxes = [(class_id, round(score, 5), _bbox(*box)) for class_id, score, box in found]
    return _Found(file.result.width, file.result.height, boxes)


class _JsonList:
    """It grows in a temporary file."""

    def __init__(self) -> None:
        self.length = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def append(self, entry: dict[str, Any]) -> None:
        self._file.write((b"," if self.length else b"") + orjson.dumps(entry))
        self.length += 1

    def move_to(self, target: IO[bytes]) -> None:
        with self._file:
            self._file.seek(0)
            target.write(b"[")
            shutil.copyfileobj(self._file, target)
            target.write(b"]")


class CocoResults(Output):
    """Image ids are the numbers that the file names end in, or else positions from 1."""

    def __init__(self, path: Path, listing: Listing, labels: Sequence[str], saver: Saver) -> None:
        self.render = _found
        self._saver, self._target = saver, Target("--save-coco", path)
        saver.check(self._target)
        numbers = (_number_in(file.path) for file in listing)
        self._names_are_ids = all(
            number is not None and listing.claim("image id", number)[1] == 1 for number in numbers
        )
        self._category_ids = result_category_ids(labels)
        self._position, self._results = 0, _JsonList()

    def add(self, file: Input, rendered: _Found | None) -> None:
        self._position += 1
        image_id = _number_in(file.path) if self._names_are_ids else self._position
        name = printable(file.path.name)
        for class_id, score, bbox in rendered.boxes if rendered else []:
            self._results.append(
                {
                    "image_id": image_id,
                    "file_name": name,
                    "category_id": self._category_ids[class_id],
                    "bbox": bbox,
                    "score": score,
                }
            )

    def finish(self) -> None:
        with self._saver.open(self._target) as target:
            self._results.move_to(target)


class CocoDataset(Output):
    """File names count from the folder that holds all the inputs, and ids from 1."""

    def __init__(
        self, path: Path, listing: Listing, labels: Sequence[str], saver: Saver, model: str
    ) -> None:
        self.render = _found
        self._saver, self._target = saver, Target("--save-coco-dataset", path)
        saver.check(self._target)
        self._listing, self._root = listing, listing.root
        self._head = {
            "info": {"description": f"Labelled by the model {model}", "version": DATASET_VERSION},
            "licenses": [],
            "categories": [
                {"id": number, "name": label, "supercategory": ""}
                for number, label in enumerate(labels, 1)
            ],
        }
        self._images, self._annotations = _JsonList(), _JsonList()

    def add(self, file: Input, rendered: _Found | None) -> None:
        name = Path(os.path.abspath(file.path)).relative_to(self._root).as_posix()
        if not rendered or self._listing.claim("--save-coco-dataset", name)[1] > 1:
            return
        image_id, size = self._images.length + 1, (rendered.width, rendered.height)
        text = os.fsencode(name).decode(errors="backslashreplace")
        self._images.append(
            {"id": image_id, "file_name": text, "width": size[0], "height": size[1]}
        )
        for class_id, score, bbox in rendered.boxes:
            _, _, width, height = bbox
            if width and height:
                self._annotations.append(
                    {
                        "id": self._annotations.length + 1,
                        "image_id": image_id,
                        "category_id": class_id + 1,
                        "bbox": bbox,
                        "area": round(width * height, 2),
                        "iscrowd": 0,
                        "segmentation": [],
                        "score": score,
                    }
                )

    def finish(self) -> None:
        with self._saver.open(self._target) as target:
            target.write(orjson.dumps(self._head).removesuffix(b"}") + b',"images":')
            self._images.move_to(target)
            target.write(b',"annotations":')
            self._annotations.move_to(target)
            target.write(b"}\n")


def _number_in(path: Path) -> int | None:
    digits = re.search(r"[0-9]{1,15}$", path.stem)
    return int(digits[0]) if digits else None


def _bbox(x1: float, y1: float, x2: float, y2: float) -> list[float]:
    return [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
