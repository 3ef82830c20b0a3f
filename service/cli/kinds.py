"""Tells what an existing file is: an earlier result that can be made again, or an original.

Label files have no recogniser. One that we wrote may since have been corrected by hand.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

import av

from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.engine_file import read_manifest
from yoloserve.engines.loaders.sources import MODEL_SUFFIXES

from ..imaging.decode import MAX_PIXELS
from ..imaging.drawing import CREATOR
from ..imaging.folders import SUFFIXES
from ..video.containers import open_container

Recogniser = Callable[[Path], bool]

CONFUSION_CORNER = "labelled \\ found"  # the first cell of the matrix as a CSV file
METADATA_BYTES = 2048
# With a model's own files: its labels, ONNX's external weights, and other tools' checkpoints.
MODEL_FILES = (*MODEL_SUFFIXES, ".names", ".data", ".pt", ".pth", ".safetensors", ".trt", ".plan")
PRETRAINED = re.compile(r"\.conv\.\d+$")  # as in `yolov4.conv.137`


def original(path: Path) -> str | None:
    """What it is by its name, if no option may replace it."""
    if path.suffix.lower() in SUFFIXES:
        return "picture"
    if path.suffix.lower() in MODEL_FILES or PRETRAINED.search(path.name):
        return "model"
    return None


def never(path: Path) -> bool:
    return False


def our_picture(path: Path) -> bool:
    """JPEG, PNG and SVG name their creator near the start of the file."""
    with path.open("rb") as file:
        return CREATOR.encode() in file.read(METADATA_BYTES)


def our_plot(path: Path) -> bool:
    """PDF names its creator near the end, before a table that grows with the plot."""
    with path.open("rb") as file:
        if file.read(5) != b"%PDF-":
            return our_picture(path)
        file.seek(max(0, os.fstat(file.fileno()).st_size - (1 << 20)))
        return f"/Creator ({CREATOR})".encode() in file.read()


def our_confusion_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(METADATA_BYTES).startswith(CONFUSION_CORNER.encode())


def our_video(path: Path) -> bool:
    options = {"format_whitelist": "mov,matroska"}
    try:
        with open_container(f"file:{path}", options, max_pixels=MAX_PIXELS) as container:
            return CREATOR in container.metadata.values()
    except av.FFmpegError:
        return False


def our_engine(path: Path) -> bool:
    try:
        read_manifest(path)
    except ModelError:
        return False
    return True
