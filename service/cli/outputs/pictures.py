"""`--save` and `--save-crops`."""

import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from ...imaging.drawing import CREATOR, draw_jpeg
from ...imaging.folders import walk_images
from .. import kinds
from ..listing import Input, Listing
from ..saver import Saver, Target
from .output import Detected, Output

JPEG_MAX_SIDE = 65500
NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^\.|[. ]$')  # on Linux or Windows


class DrawnPictures(Output):
    def __init__(self, folder: Path, listing: Listing, labels: Sequence[str], saver: Saver) -> None:
        self.render = partial(_drawn, labels)
        self._folder, self._listing, self._saver = folder, listing, saver
        for file in listing:
            saver.check(self._target("check of --save", file.name))

    def add(self, file: Input, rendered: bytes | None) -> None:
        target = self._target("--save", file.name)
        if rendered:
            self._saver.write(target, rendered)

    def _target(self, kind: str, name: Path) -> Target:
        path = self._folder / f"{self._listing.unique_stem(kind, name)}.jpg"
        return Target("--save", path, kinds.our_picture)


def _drawn(labels: Sequence[str], file: Detected) -> bytes | None:
    if not file.result:
        return None
    return draw_jpeg(file.picture, file.result.to_result(labels).detections)


class Crops(Output):
    """`DIR/dog/garden/a_1.jpg` is the best dog in `garden/a.png`."""

    def __init__(self, folder: Path, listing: Listing, labels: Sequence[str], saver: Saver) -> None:
        self._folder, self._listing, self._saver = folder, listing, saver
        self.render = _crops
        self._folders = [folder / name for name in folder_names(labels)]
        saver.check_folder("--save-crops", folder)
        for path in self._files_in_the_way():
            saver.check(self._target(path))

    def _files_in_the_way(self) -> Iterator[Path]:
        """The crops are not known yet, so these are all the files that have the name of one."""
        for file in self._listing:
            self._listing.unique_stem("check of --save-crops", file.name)
        for folder in self._folders:
            for path in walk_images(folder):
                crop = re.fullmatch(r"(.*)_[1-9][0-9]*\.jpg", str(path.relative_to(folder)))
                if crop and self._listing.is_claimed("check of --save-crops", crop[1]):
                    yield path

    def _target(self, path: Path) -> Target:
        return Target("--save-crops", path, kinds.our_picture)

    def start(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def add(self, file: Input, rendered: list[tuple[int, bytes]]) -> None:
        stem = self._listing.unique_stem("--save-crops", file.name)
        counts = Counter[int]()
        for class_id, jpeg in rendered:
            counts[class_id] += 1
            path = self._folders[class_id] / f"{stem}_{counts[class_id]}.jpg"
            self._saver.write(self._target(path), jpeg)


def _crops(file: Detected) -> list[tuple[int, bytes]]:
    crops = []
    for class_id, _, box in file.result.detections.to_list() if file.result else []:
        x1, y1, x2, y2 = (round(value, 2) for value in box)  # as `--json` gives them
        crop = file.picture[int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)]
        if crop.size:
            image, jpeg = Image.fromarray(crop), io.BytesIO()
            image.thumbnail((JPEG_MAX_SIDE, JPEG_MAX_SIDE))
            image.save(jpeg, "JPEG", quality=95, subsampling=0, comment=CREATOR)
            crops.append((class_id, jpeg.getvalue()))
    return crops


def folder_names(labels: Sequence[str]) -> list[str]:
    """A label is text and not a path. Those that would share a folder get their class number."""
    names = [NOT_IN_FILE_NAMES.sub("_", label[:60]) or "_" for label in labels]
    counts = Counter(name.casefold() for name in names)
    return [f"{name}-{i}" if counts[name.casefold()] > 1 else name for i, name in enumerate(names)]
