"""A first look at the user's pictures: which will set ranges, and which the guard keeps apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from ..backends.runner import Runner
from ..errors import CalibrationError
from ..model import Model
from .agreement import Found
from .passes import map_on_cpu

FEWEST, ADVISED = 10, 50  # pictures
MOST_HELD_OUT = 128
OBJECT = 0.25  # the score from which a detection is taken for an object
FEW_OBJECTS = 20
DARK = 0.25  # of white: in most pictures, nearly all pixels are darker
ADVICE = (
    f"Bring {ADVISED} or more pictures like those that it will see, some with its objects in them"
)


class Pictures(Protocol):
    """The service reads pictures and does NMS, so that both are as they are in detection."""

    folder: Path
    digests: Sequence[str]  # one for each distinct file

    def read(self, digest: str) -> np.ndarray | None:
        """The network's input. None, after a warning, for a file that cannot be read."""

    def detections(self, predictions: np.ndarray) -> Found: ...


@dataclass(frozen=True)
class Survey:
    for_ranges: Sequence[str]  # those with the most objects come first
    held_out: Mapping[str, Found]  # with the model's own detections
    objects: int  # in all the pictures
    warnings: tuple[str, ...]


def survey_pictures(pictures: Pictures, model: Model) -> Survey:
    _require_enough(len(pictures.digests), pictures.folder)
    brightness = []

    def detect(runner: Runner, digest: str) -> Found | None:
        if (planes := pictures.read(digest)) is None:
            return None
        # The grey of a letterbox's margin says nothing of a picture's light.
        is_margin = planes == np.float32(model.input.padding) / 255
        brightness.append(np.quantile(np.where(is_margin, 0, planes)[:, ::4, ::4], 0.99))
        return pictures.detections(runner.run(planes[None])[0])

    results = map_on_cpu(detect, model, pictures.digests, "Detecting in FP32")
    pairs = zip(pictures.digests, results, strict=True)
    found = {digest: one for digest, one in pairs if one is not None}
    _require_enough(len(found), pictures.folder)

    # Dealt in turn, each share gets half of the objects, even if few pictures have any.
    objects = {digest: int((one.scores > OBJECT).sum()) for digest, one in found.items()}
    ordered = sorted(found, key=objects.__getitem__, reverse=True)
    every = max(2, -(-len(ordered) // MOST_HELD_OUT))
    held_out = {digest: found[digest] for digest in ordered[::every]}

    warnings = []
    if len(found) < ADVISED:
        warnings.append(
            f"it was calibrated on only {len(found)} different pictures, so it may lose more on "
            f"others than was measured. Bring {ADVISED} or more, and calibrate again"
        )
    if np.quantile(brightness, 0.9) < DARK:
        warnings.append(
            "its calibration pictures were nearly black, so it may fail on brighter ones. If it "
            "will see any, add some and calibrate again"
        )
    if (judged := sum(map(objects.__getitem__, held_out))) < FEW_OBJECTS:
        warnings.append(
            f"the pictures that checked it held only {judged} objects, too few to be sure of it. "
            "Add pictures with objects, and calibrate again"
        )
    for_ranges = [digest for digest in ordered if digest not in held_out]
    return Survey(for_ranges, held_out, sum(objects.values()), tuple(warnings))


def read_again(pictures: Pictures, digest: str) -> np.ndarray:
    if (planes := pictures.read(digest)) is None:
        raise CalibrationError(f"the pictures in {pictures.folder} changed meanwhile; try again")
    return planes


def _require_enough(count: int, folder: Path) -> None:
    if count < FEWEST:
        raise CalibrationError(
            f"{folder} holds {count} different, readable pictures, too few to calibrate a model. "
            f"{ADVICE}."
        )
