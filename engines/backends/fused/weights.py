"""Lays the steps' constants out as the kernels read them, in one block."""

from dataclasses import dataclass, replace

import numpy as np

from .arguments import Pointer
from .hopper.matrices import later_matrices, width
from .planner.steps import (
    Attend,
    Chain,
    Combine,
    Convolution,
    Decode,
    FeatureMap,
    Plan,
    Rearrange,
    Slide,
    Step,
    round_up,
)
from .tiles import block_width, channel_multiple

PLACE_ALIGNMENT = 256
WIDEST_TILE = 256


@dataclass(frozen=True)
class Constants:
    """Where one convolution's are. Other steps have only `weights`."""

    weights: Pointer
    bias: Pointer | None = None
    joined_weights: Pointer | None = None
    later_matrices: Pointer | None = None  # of a chain's first link: see hopper/matrices.py
    scales: Pointer | None = None
    shortcut_factors: Pointer | None = None
    factors: Pointer | None = None


class Weights:
    def __init__(self, plan: Plan) -> None:
        self.data = bytearray(PLACE_ALIGNMENT)  # never empty, for a network without constants
        self.by_step = [self._add(step) for step in plan.steps]

    def _add(self, step: Step) -> list[Constants]:
        """An entry for each link of a chain, and for each operand that is a constant."""
        if isinstance(step, Attend | Decode):
            return []
        channels = step.output.padded_channels
        match step:
            case Chain(links=[first, *later]):
                matrices = self._kernel(later_matrices(step)) if later else None
                own = replace(self._first_link(first), later_matrices=matrices)
                return [own, *map(self._later_link, later)]
            case Slide():
                rows = (
                    step.weights
                    if step.factors is None
                    else np.vstack([step.weights, step.factors])
                )
                return [Constants(self._fp32(_padded(rows, len(rows), channels)))]
            case Combine():
                arrays = (one for one in step.operands if isinstance(one, np.ndarray))
                return [Constants(self._fp32(_padded(array, channels))) for array in arrays]
        assert isinstance(step, Rearrange)
        return [Constants(Pointer("weights", self._append(_table(step)), "i32"))]

    def _first_link(self, link: Convolution) -> Constants:
        filters, _, down, across = link.kernel.shape
        rows = round_up(filters, min(width(link.output), WIDEST_TILE))
        # The input's few planes are not padded cell by cell, which would be mostly zeros.
        cells = 1 if link.source.is_input else down * across
        kernel = link.kernel.transpose(0, 2, 3, 1).reshape(filters, cells, -1)
        depth = round_up(kernel.shape[2], channel_multiple(link))
        return self._with_vectors(link, self._kernel(_padded(kernel, rows, cells, depth)), rows)

    def _later_link(self, link: Convolution) -> Constants:
        rows = block_width(link.output)

        def matrix(kernel: np.ndarray, source: FeatureMap) -> Pointer:
            return self._kernel(_padded(kernel[:, :, 0, 0], rows, block_width(source)))

        constants = self._with_vectors(link, matrix(link.kernel, link.source), rows)
        if link.joined is None or link.joined_kernel is None:
            return constants
        return replace(constants, joined_weights=matrix(link.joined_kernel, link.joined))

    def _with_vectors(self, link: Convolution, weights: Pointer, rows: int) -> Constants:
        def vector(values: np.ndarray | None) -> Pointer | None:
            return None if values is None else self._fp32(_padded(values, rows))

        return Constants(
            weights,
            bias=vector(link.bias),
            scales=vector(link.scales),
            shortcut_factors=vector(link.shortcut_factors),
            factors=vector(link.factors),
        )

    def _kernel(self, array: np.ndarray) -> Pointer:
        if array.dtype == np.int8:
            return Pointer("weights", self._append(array), "i8")
        limit = np.finfo(np.float16).max
        return Pointer("weights", self._append(np.clip(array, -limit, limit).astype(np.float16)))

    def _fp32(self, array: np.ndarray) -> Pointer:
        return Pointer("weights", self._append(array.astype(np.float32)), "fp32")

    def _append(self, array: np.ndarray) -> int:
        offset = len(self.data)
        self.data += array.tobytes()
        self.data += bytes(-len(self.data) % PLACE_ALIGNMENT)
        return offset


def _padded(array: np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(
        array, [(0, wanted - size) for wanted, size in zip(shape, array.shape, strict=True)]
    )


def _table(step: Rearrange) -> np.ndarray:
    """Candidates x height x width x padded channels, of places in the source's memory."""
    places, source = step.places, step.source
    if not source.is_input:
        channel, pixel = np.divmod(places, source.height * source.width)
        places = np.where(places < 0, -1, pixel * source.root.padded_channels + channel)
    extra = step.output.padded_channels - step.output.channels
    table = places.transpose(0, 2, 3, 1).astype(np.int32)
    return np.pad(table, [(0, 0), (0, 0), (0, 0), (0, extra)], constant_values=-1)
