"""Turns `--precision int8` into an INT8 model. `engines/quantize` does the work on our pictures."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yoloserve.engines.backends.choice import Backend
from yoloserve.engines.backends.runner import Runner
from yoloserve.engines.build.loading import load_runners
from yoloserve.engines.conventions import Input
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.model import Model
from yoloserve.engines.options import Options
from yoloserve.engines.quantize.agreement import WEAKEST
from yoloserve.engines.quantize.cache import GpuJudge, load_or_quantize
from yoloserve.engines.storage import sha256_of

from ..errors import BadOption, RequestError
from ..imaging.decode import open_image
from ..imaging.folders import images_in
from ..imaging.nms import select_detections
from ..imaging.resize import to_input
from ..query import Query
from ..results import Detections

log = logging.getLogger(__name__)

MOST_PICTURES = 500  # more would take longer, and change little


def check_precision(model: Model, options: Options) -> None:
    if options.precision != "int8" and (options.calibration or options.min_agreement is not None):
        raise BadOption("--calibration and --min-agreement are for --precision int8; add that too")
    if options.precision == "int8" and not (model.int8 or options.calibration):
        raise BadOption(
            f"--precision int8 needs --calibration DIR, a folder of 50 or more ordinary "
            f"pictures like those that {model.name} will see. They need no labels."
        )


def at_precision(model: Model, options: Options, backend: Backend) -> Model:
    """The model itself, unless INT8 is asked for. `backend` is the one that will run it."""
    check_precision(model, options)
    if model.int8:
        if options.calibration or options.precision not in (None, "int8"):
            log.warning("%s: its file is in INT8 already, and runs as it is", model.name)
    elif options.calibration:
        pictures = CalibrationFolder(options.calibration, model)
        judge = _gpu_judge(model, options, backend)
        model = load_or_quantize(model, pictures, options.min_agreement, judge)
    if model.int8:
        for warning in model.int8.warnings:
            log.warning("%s: %s", model.name, warning)
    return model


def _gpu_judge(model: Model, options: Options, backend: Backend) -> GpuJudge | None:
    own, fallbacks = backend.for_model(model, options), Fallbacks(model.name)

    def open_runner(candidate: Model) -> Runner:
        def load(on: Backend) -> Runner:
            assert on.name != "cpu"
            return load_runners(candidate, options, on.gpus[0], 1, fallbacks, on.name).runners[0]

        return own.with_failover(load, fallbacks)

    return GpuJudge(own.name, open_runner) if own.gpus else None


class CalibrationFolder:
    """Pictures are known by their content, so their names, dates and order do not count."""

    def __init__(self, folder: Path, model: Model) -> None:
        if not folder.is_dir():
            raise BadOption(f"--calibration {folder} is not a folder. Give a folder of pictures.")
        self.folder = folder
        self._model = model
        self._paths: dict[str, Path] = {}
        for path in _spread_over(images_in(folder), folder):
            try:
                self._paths[sha256_of(path)] = path
            except OSError as error:
                log.warning("skipping %s: %s", path, error.strerror)
        self.digests: Sequence[str] = sorted(self._paths)

    def read(self, digest: str) -> np.ndarray | None:
        path = self._paths[digest]
        try:
            picture = open_image(path.read_bytes()).decode(self._model.channels)
        except (RequestError, OSError) as error:
            log.warning("skipping %s: %s", path, error)
            return None
        return to_input(picture, self._model)

    def detections(self, predictions: np.ndarray) -> Detections:
        """In pixels of the network's input."""
        own = replace(self._model.suppression, confidence=0)  # a threshold would make it jump
        model = replace(self._model, input=Input(), suppression=own)
        return select_detections(predictions, model, model.width, model.height, Query(WEAKEST))


def _spread_over(paths: Sequence[Path], folder: Path) -> Sequence[Path]:
    if len(paths) <= MOST_PICTURES:
        return paths
    log.info("calibrating on %d of the %d pictures in %s", MOST_PICTURES, len(paths), folder)
    return [paths[index * len(paths) // MOST_PICTURES] for index in range(MOST_PICTURES)]
