"""Chooses what the 8 bits of each channel cover, and predicts the mean error of that."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ..cores import available_cores
from ..graph.int8 import HIGHEST, LOWEST, STEP, leak_of
from .layers import Layers
from .statistics import BIN_VALUES, Statistics

CLIPS = np.geomspace(1, 0.25, 17)  # the ranges that are tried, as shares of the largest value
# The largest of n values grows about as log(n). A small map has shown too few for its largest to
# be trusted, so its ranges are stretched to what this many would have shown.
ENOUGH_VALUES = 1e6
QUIET = 0.5  # of the usual channel's range: no channel gets less without a reason
EARLY_ROUNDING_COST = 1.15  # the most that rounding before a leaky ReLU may add to a map's noise
EXACT_STEPS = 4  # up to this many steps from zero, a bin is much narrower than a step


@dataclass(frozen=True)
class Ranges:
    """Of one map. The arrays are by channel."""

    limits: np.ndarray  # values from -limit to limit are kept
    means: np.ndarray
    mean_errors: np.ndarray  # that rounding and clipping add
    # The limits also hold the negative values from before the map's leaky ReLU. The CPU's quickest
    # kernel needs that, as it rounds first.
    may_round_early: bool


def choose_ranges(layers: Layers, statistics: Mapping[str, Statistics]) -> dict[str, Ranges]:
    importance = _importance(layers)

    def choose(name: str, counted: Statistics) -> Ranges:
        shares = counted.shares
        stretch = np.log(ENOUGH_VALUES) / np.log(max(counted.counts[0].sum(), 100))
        limits = max(1, stretch) * _least_error(shares, lowest=LOWEST)
        producer = layers.producers.get(name)
        leak = leak_of(producer) if producer else None
        may_round_early = leak == 0
        if leak:
            wider = np.maximum(limits, _least_error(shares, lowest=leak * LOWEST))
            noise, wider_noise = (np.linalg.norm(x * importance[name]) for x in (limits, wider))
            if may_round_early := bool(wider_noise <= EARLY_ROUNDING_COST * noise):
                limits = wider
        limits = _widened(limits, importance[name])
        return Ranges(limits, counted.means, _mean_errors(shares, limits), may_round_early)

    with ThreadPoolExecutor(available_cores()) as pool:
        return dict(zip(statistics, pool.map(choose, statistics, statistics.values()), strict=True))


def _mean_errors(shares: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Small values that all round to zero do not even out, and nor do clipped ones."""
    steps = limits * STEP
    levels = BIN_VALUES / steps[:, None]
    rounded = np.where(np.abs(levels) < EXACT_STEPS, np.rint(levels), levels)
    return (shares * (np.clip(rounded, LOWEST, HIGHEST) - levels)).sum(axis=1) * steps


def _least_error(shares: np.ndarray, lowest: float) -> np.ndarray:
    """A narrower range has finer steps, and clips more. This finds the least squared error."""
    steps_needed = np.maximum(BIN_VALUES / HIGHEST, BIN_VALUES / lowest)
    widest = np.where(shares > 0, steps_needed, 0).max(axis=1)
    used = shares.any(axis=0)
    values, errors = BIN_VALUES[used], []
    for clip in CLIPS:
        step = clip * widest[:, None]
        clipping = (np.clip(values, lowest * step, HIGHEST * step) - values) ** 2
        rounding = np.minimum(values**2, step**2 / 12)
        errors.append((shares[:, used] * (clipping + rounding)).sum(axis=1))
    return CLIPS[np.argmin(errors, axis=0)] * widest / STEP


def _widened(limits: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """A channel that was quiet on these pictures may not be on others, so it gets room to spare.

    That costs little as long as its rounding moves the next layers less than the others' does.
    """
    alive = limits > 0
    if not alive.any():
        return np.ones_like(limits)
    usual_effect = np.median((limits * importance)[alive])
    harmless = usual_effect / np.maximum(importance, 1e-12)
    floor = QUIET * np.minimum(harmless, np.median(limits[alive]))
    return np.maximum(np.maximum(limits, floor), 1e-6 * limits.max())


def _importance(layers: Layers) -> dict[str, np.ndarray]:
    """For each channel of each map, the norm of all the weights that read it."""
    ends = np.cumsum([layers.channels(name) for name in layers.maps])
    numbers = dict(zip(layers.maps, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    squares = np.zeros(ends[-1])
    for node in layers.convolutions.values():
        own = np.square(layers.grouped_kernel(node)).sum(axis=(1, 3)).ravel()
        np.add.at(squares, layers.by_channel(node.input[0], numbers), own)
    return {name: np.sqrt(squares[own]) for name, own in numbers.items()}
