"""Keeps the most harmful layers in floating point, until the detections agree with FP32's."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..backends.onnxruntime import CpuRunner
from ..backends.runner import Runner
from ..cores import available_cores
from ..model import Int8Facts, Model
from ..terminal import progress
from .agreement import Found, agreement
from .layers import Layers
from .passes import map_on_cpu
from .ranges import Ranges
from .rewrite import with_int8
from .survey import Pictures, Survey, read_again

TRIAL_PICTURES = 6  # on which each layer is tried alone
LOWEST_LIMIT, HIGHEST_LIMIT = 0.8, 0.97  # of the default, which docs/int8.md explains


@dataclass
class _Moved:
    class_ids: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray


class Guard:
    def __init__(
        self,
        model: Model,
        layers: Layers,
        ranges: Mapping[str, Ranges],
        pictures: Pictures,
        survey: Survey,
    ) -> None:
        self._model = model
        self._layers = layers
        self._ranges = ranges
        self._pictures = pictures
        self._survey = survey

    def candidates(self) -> Iterator[Model]:
        """Ever fewer layers in INT8, down to half of them. With less, little speed is left."""
        yield self._quantized(self._layers.convolutions)
        most = len(self._layers.convolutions) // 2
        ranked, kept = self._most_harmful_first() if most else [], 0
        while kept < most:
            kept = min(most, kept + max(1, kept // 2))
            yield self._quantized(ranked[kept:])

    def agreement_on_cpu(self, candidate: Model) -> float:
        held_out = self._survey.held_out
        return self._agreement(map_on_cpu(self._detect, candidate, held_out, "Comparing"))

    def agreement_of(self, runner: Runner) -> float:
        held_out = progress(self._survey.held_out, "Comparing")
        return self._agreement(self._detect(runner, digest) for digest in held_out)

    def default_limit(self) -> float:
        """INT8 may change the detections half as much as moving the picture by one pixel does.

        No one limit suits all models. Noise that is lost in a rough model's own errors costs a
        precise one much of its AP, and a precise model is also steadier when its picture moves.
        """
        held_out = self._survey.held_out
        moved = map_on_cpu(self._detect_moved, self._model, held_out, "Choosing the limit")
        return round(min(max((1 + self._agreement(moved)) / 2, LOWEST_LIMIT), HIGHEST_LIMIT), 3)

    def _agreement(self, actual: Iterable[Found]) -> float:
        """With FP32's detections in the pictures that set no range."""
        return agreement(zip(self._survey.held_out.values(), actual, strict=True))

    def _detect(self, runner: Runner, digest: str) -> Found:
        planes = read_again(self._pictures, digest)
        return self._pictures.detections(runner.run(planes[None])[0])

    def _detect_moved(self, runner: Runner, digest: str) -> Found:
        """In the picture moved by one pixel, with the boxes moved back."""
        planes = read_again(self._pictures, digest)
        shifted = np.pad(planes[:, :-1, :-1], ((0, 0), (1, 0), (1, 0)), "edge")
        found = self._pictures.detections(runner.run(shifted[None])[0])
        return _Moved(found.class_ids, found.scores, found.boxes - 1)

    def _quantized(self, chosen: Collection[str]) -> Model:
        network = with_int8(self._layers, self._ranges, chosen)
        facts = Int8Facts(self._layers.total, len(chosen), None, self._survey.warnings)
        return replace(self._model, network=lambda: network, int8=facts)

    def _most_harmful_first(self) -> list[str]:
        """By how far the scores move when that layer alone is in INT8.

        These pictures are not the guard's own, which would then no longer be a fair test.
        """
        trial = self._survey.for_ranges[:TRIAL_PICTURES]
        inputs = np.stack([read_again(self._pictures, digest) for digest in trial])
        exact, harm = _scores(self._model, inputs), {}
        for name in progress(self._layers.convolutions, "Trying each layer"):
            difference = _scores(self._quantized([name]), inputs) - exact
            harm[name] = float(np.square(difference).sum())
        return sorted(harm, key=harm.__getitem__, reverse=True)


def _scores(model: Model, inputs: np.ndarray) -> np.ndarray:
    """The best class's score for each box, before NMS, whose choices would only add noise."""
    with CpuRunner(model, available_cores()) as runner:
        predictions = runner.run(inputs)
    return np.nan_to_num(predictions[..., 4] * predictions[..., 5:].max(axis=-1))
