"""Finds a model's INT8 form in the cache, or calibrates it there, once for all processes."""

import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..backends.runner import Runner
from ..build.cache import source_digest
from ..errors import CalibrationError, ModelError
from ..loaders.onnx.file import export_onnx, load_onnx
from ..model import Model
from ..storage import cache_dir, replacing, sole_writer
from ..terminal import progress
from .guard import Guard
from .layers import Layers
from .ranges import choose_ranges
from .statistics import collect_statistics
from .survey import ADVICE, Pictures, read_again, survey_pictures

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GpuJudge:
    """The GPU backend that will serve the model. The guard must pass its output too."""

    name: str
    open_runner: Callable[[Model], Runner]


def load_or_quantize(
    model: Model, pictures: Pictures, min_agreement: float | None, gpu: GpuJudge | None = None
) -> Model:
    """A `min_agreement` of 0 turns the guard off, and None lets the guard choose it."""
    judge = gpu.name if gpu and min_agreement != 0 else "cpu"
    limit = "default" if min_agreement is None else str(float(min_agreement))
    facts = [model.digest, source_digest(), judge, limit, *pictures.digests]
    key = hashlib.sha256(" ".join(facts).encode()).hexdigest()[:24]
    path = cache_dir() / "int8" / key / "model.onnx"
    if cached := _cached(model, path):  # needs no lock, so a read-only cache serves too
        return cached
    with sole_writer(path):
        if cached := _cached(model, path):  # another process was quicker
            return cached
        log.info("%s: calibrating on %d pictures", model.name, len(pictures.digests))
        started = time.monotonic()
        with replacing(path) as scratch:
            _quantize(model, pictures, min_agreement, gpu, scratch)
        log.info("%s: calibrated in %.0f s", model.name, time.monotonic() - started)
        return _load(model, path)


def _cached(model: Model, path: Path) -> Model | None:
    if path.exists():
        with suppress(ModelError):
            return _load(model, path)
        log.warning("%s: its INT8 form in the cache is damaged", model.name)
    return None


def _load(model: Model, path: Path) -> Model:
    """The key leaves out the name and the labels, which calibration does not depend on."""
    return replace(load_onnx(path), name=model.name, labels=model.labels)


def _quantize(
    model: Model, pictures: Pictures, min_agreement: float | None, gpu: GpuJudge | None, path: Path
) -> None:
    """Leaves in `path` the first candidate that passes."""
    guard, best = _calibrate(model, pictures, is_guarded=min_agreement != 0), 0.0
    if min_agreement is None:
        min_agreement = guard.default_limit()
        log.info("%s: its agreement with FP32 must reach %g", model.name, min_agreement)
    for candidate in guard.candidates():
        assert candidate.int8
        if not min_agreement:
            _write(candidate, path)
            return
        agreement = guard.agreement_on_cpu(candidate)
        _log_agreement(candidate, agreement, "cpu")
        if agreement >= min_agreement:
            _write(replace(candidate, int8=replace(candidate.int8, agreement=agreement)), path)
            if gpu:  # from the file, so that its engine is cached under the file's digest
                with gpu.open_runner(_load(model, path)) as on_gpu:
                    agreement = guard.agreement_of(on_gpu)
                _log_agreement(candidate, agreement, gpu.name)
        if agreement >= min_agreement:
            return
        best = max(best, agreement)
    raise CalibrationError(
        f"{model.name} loses too much in INT8: its agreement with FP32 is at best {best:.3f}, with "
        f"up to half of its layers in floating point, and the limit is {min_agreement:g}. Bring "
        "more pictures with objects in them, or leave out --precision int8, or accept the loss "
        "with a lower --min-agreement."
    )


def _calibrate(model: Model, pictures: Pictures, is_guarded: bool) -> Guard:
    network = model.network()
    model, layers = replace(model, network=lambda: network), Layers(network)
    if not layers.convolutions:
        raise CalibrationError(
            f"{model.name} has no convolution that can work in INT8. Leave out --precision int8."
        )
    survey = survey_pictures(pictures, model)
    if is_guarded and not survey.objects:
        raise CalibrationError(
            f"{model.name} finds nothing in the pictures in {pictures.folder}, so they cannot show "
            f"what INT8 loses. {ADVICE}."
        )
    inputs = (read_again(pictures, one) for one in progress(survey.for_ranges, "Measuring ranges"))
    ranges = choose_ranges(layers, collect_statistics(layers, inputs))
    return Guard(model, layers, ranges, pictures, survey)


def _log_agreement(candidate: Model, agreement: float, backend: str) -> None:
    facts = candidate.int8
    assert facts
    log.info(
        "%s: with %d of %d layers in INT8, agreement %.3f on backend %s",
        *(candidate.name, facts.int8_layers, facts.layers, agreement, backend),
    )


def _write(model: Model, path: Path) -> None:
    path.write_bytes(export_onnx(model, keep_plugins=True).SerializeToString())
