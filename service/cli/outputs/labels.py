"""`--save-labels`: a Darknet label file for each picture, and the class list."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from yoloserve.engines.loaders.labels import are_numbers

from ...errors import BadOption
from ...evaluation.datasets.class_lists import read_class_list
from ..listing import Input, Listing
from ..saver import Saver, Target
from .output import Detected, Output

log = logging.getLogger(__name__)

OPTION = "--save-labels"
CLASS_LIST = "classes.txt"  # as labelImg and Label Studio call it


class DarknetLabels(Output):
    """Without `--overwrite` it replaces no file, as one may hold somebody's corrections."""

    def __init__(self, folder: Path, listing: Listing, labels: Sequence[str], saver: Saver) -> None:
        self._folder, self._listing, self._labels, self._saver = folder, listing, labels, saver
        self.render = _darknet_rows
        self._class_list = folder / CLASS_LIST
        self._has_class_list = self._class_list.exists() and self._class_list.stat().st_size > 0
        if self._has_class_list:
            listed = list(read_class_list(self._class_list).names.values())[: len(labels)]
            if listed != list(labels) and not (are_numbers(labels) and len(listed) == len(labels)):
                raise BadOption(
                    f"{self._class_list} does not list the model's classes in the model's order, "
                    "so it would misname the new labels. Choose another folder for --save-labels"
                )
        else:
            saver.check(Target(OPTION, self._class_list))
        for file in listing:
            target = self._path_for(file.name)
            if target != self._class_list and not self._keeps(target):
                saver.check(Target(OPTION, target))

    def start(self) -> None:
        self._listing.claim(OPTION, self._class_list, "the class list")
        if not self._has_class_list:
            names = "".join(f"{label}\n" for label in self._labels)
            self._saver.write(Target(OPTION, self._class_list), names.encode())

    def add(self, file: Input, rendered: str | None) -> None:
        if rendered is None:
            return
        target, picture = self._path_for(file.name), os.path.abspath(file.path)
        owner, _ = self._listing.claim(OPTION, target, picture)
        if owner != picture:
            log.error("%s gets no label file: %s is for %s. Rename one", picture, target, owner)
            self.is_complete = False
        elif self._keeps(target):
            log.warning("keeping %s, which exists already; --overwrite replaces it", target)
        else:
            self._saver.write(Target(OPTION, target), rendered.encode())

    def _path_for(self, name: Path) -> Path:
        return self._folder / name.with_suffix(".txt")

    def _keeps(self, path: Path) -> bool:
        """An empty one too, which says that its picture has no objects."""
        return not self._saver.overwrite and path.exists()


def _darknet_rows(file: Detected) -> str | None:
    if not (found := file.result):
        return None
    return "".join(
        f"{class_id} {(x1 + x2) / 2 / found.width:.6f} {(y1 + y2) / 2 / found.height:.6f} "
        f"{(x2 - x1) / found.width:.6f} {(y2 - y1) / found.height:.6f}\n"
        for class_id, _, (x1, y1, x2, y2) in found.detections.to_list()
        if x2 > x1 and y2 > y1
    )
