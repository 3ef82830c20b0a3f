"""`--save-labels`: a Darknet label file for each picture, and the class list."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from yoloserve.engines.loaders.labels import are_numbers

from ...errors import BadOption
from ...evaluation.datasets.class_lists import read_class_list
from ...results import ImageResult
from ..listing import Listing
from .output import Detected, Output, write

log = logging.getLogger(__name__)

CLASS_LIST = "classes.txt"  # as labelImg and Label Studio call it


class DarknetLabels(Output):
    """It replaces no file, as one may hold somebody's corrections."""

    def __init__(self, folder: Path, listing: Listing, labels: Sequence[str]) -> None:
        self._folder, self._listing, self._labels = folder, listing, labels
        self._class_list = folder / CLASS_LIST
        if self._class_list.exists():
            listed = list(read_class_list(self._class_list).names.values())[: len(labels)]
            if listed != list(labels) and not (are_numbers(labels) and len(listed) == len(labels)):
                raise BadOption(
                    f"{self._class_list} does not list the model's classes in the model's order, "
                    "so it would misname the new labels. Choose another folder for --save-labels"
                )
        folder.mkdir(parents=True, exist_ok=True)

    def start(self) -> None:
        self._listing.claim("--save-labels", self._class_list, "the class list")
        if not self._class_list.exists():
            write(self._class_list, "".join(f"{label}\n" for label in self._labels).encode())

    def add(self, file: Detected) -> None:
        if not file.result:
            return
        target, picture = self._folder / file.name.with_suffix(".txt"), os.path.abspath(file.path)
        owner, _ = self._listing.claim("--save-labels", target, picture)
        if owner != picture:
            log.error("%s gets no label file: %s is for %s. Rename one", picture, target, owner)
            self.is_complete = False
        elif target.exists():
            log.warning("keeping %s, which exists already", target)
        else:
            write(target, darknet_rows(file.result).encode())


def darknet_rows(found: ImageResult) -> str:
    return "".join(
        f"{class_id} {(x1 + x2) / 2 / found.width:.6f} {(y1 + y2) / 2 / found.height:.6f} "
        f"{(x2 - x1) / found.width:.6f} {(y2 - y1) / found.height:.6f}\n"
        for class_id, _, (x1, y1, x2, y2) in found.detections.to_list()
        if x2 > x1 and y2 > y1
    )
