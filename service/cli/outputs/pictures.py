"""`--save` and `--save-crops`."""

import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from ...errors import BadOption
from ...imaging.drawing import draw_jpeg
from ..listing import Listing
from .output import Detected, Output, write

JPEG_MAX_SIDE = 65500
NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^\.|[. ]$')  # on Linux or Windows


class DrawnPictures(Output):
    def __init__(self, folder: Path, listing: Listing, labels: Sequence[str]) -> None:
        self._folder, self._listing, self._labels = folder, listing, labels
        if folder.exists():
            for file in listing:
                if listing.holds(target := self._target("check of --save", file.name)):
                    raise BadOption(f"--save would overwrite {target}; choose another folder")
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, file: Detected) -> None:
        target = self._target("--save", file.name)
        if file.result:
            write(target, draw_jpeg(file.picture, file.result.to_result(self._labels).detections))

    def _target(self, kind: str, name: Path) -> Path:
        return self._folder / f"{self._listing.unique_stem(kind, name)}.jpg"


class Crops(Output):
    """`DIR/dog/garden/a_1.jpg` is the best dog in `garden/a.png`."""

    def __init__(self, folder: Path, listing: Listing, labels: Sequence[str]) -> None:
        self._listing = listing
        self._folders = [folder / name for name in folder_names(labels)]
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, file: Detected) -> None:
        stem = self._listing.unique_stem("--save-crops", file.name)
        counts = Counter[int]()
        for class_id, _, box in file.result.detections.to_list() if file.result else []:
            x1, y1, x2, y2 = (round(value, 2) for value in box)  # as `--json` gives them
            crop = file.picture[int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)]
            if not crop.size:
                continue
            counts[class_id] += 1
            target = self._folders[class_id] / f"{stem}_{counts[class_id]}.jpg"
            if self._listing.holds(target):
                raise BadOption(f"--save-crops would overwrite {target}; choose another folder")
            image, jpeg = Image.fromarray(crop), io.BytesIO()
            image.thumbnail((JPEG_MAX_SIDE, JPEG_MAX_SIDE))
            image.save(jpeg, "JPEG", quality=95, subsampling=0)
            write(target, jpeg.getvalue())


def folder_names(labels: Sequence[str]) -> list[str]:
    """A label is text and not a path. Those that would share a folder get their class number."""
    names = [NOT_IN_FILE_NAMES.sub("_", label[:60]) or "_" for label in labels]
    counts = Counter(name.casefold() for name in names)
    return [f"{name}-{i}" if counts[name.casefold()] > 1 else name for i, name in enumerate(names)]
