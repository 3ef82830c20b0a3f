"""The weights of a chain's later links, laid out as the kernel keeps them in shared memory."""

import math

import numpy as np

from ..planner.steps import Chain, FeatureMap, round_up
from ..tiles import block_width

# Of each 32 filters, the tensor cores give a thread 4 pairs that lie 8 apart. Position i takes
# filter ORDER[i], so that those are 8 neighbours. The next product's channels are then in it too.
ORDER = np.arange(32).reshape(4, 4, 2).transpose(1, 0, 2).ravel()
# In INT8 they take from a thread 2 runs of 4 channels that lie 16 apart.
INT8_CHANNEL_ORDER = np.arange(32).reshape(4, 2, 4).transpose(1, 0, 2).ravel()
ROW_BYTES = 128


def width(feature_map: FeatureMap) -> int:
    return max(32, block_width(feature_map))


def later_matrices(step: Chain) -> np.ndarray:
    """Of a chain that has later links."""
    return np.concatenate([_pack(*product) for product in _products(step)])


def later_values(step: Chain) -> int:
    """The size of `later_matrices`. Each tile of each batch size asks, so it packs nothing."""
    return sum(math.prod(_shape(source, output)) for _, source, output in _products(step))


def _products(step: Chain) -> list[tuple[np.ndarray, FeatureMap, FeatureMap]]:
    return [
        (kernel[:, :, 0, 0], source, link.output)
        for link in step.links[1:]
        for kernel, source in ((link.kernel, link.source), (link.joined_kernel, link.joined))
        if kernel is not None and source is not None
    ]


def _shape(source: FeatureMap, output: FeatureMap) -> tuple[int, int]:
    return width(output), round_up(width(source), ROW_BYTES // source.value_bytes)


def _pack(kernel: np.ndarray, source: FeatureMap, output: FeatureMap) -> np.ndarray:
    row = ROW_BYTES // source.value_bytes
    filters, channels = _shape(source, output)
    padded = np.pad(kernel, [(0, filters - kernel.shape[0]), (0, channels - kernel.shape[1])])
    by_filter = padded.reshape(-1, 32, channels)[:, ORDER]
    ordered = by_filter.reshape(filters, -1, 32)[
        :, :, INT8_CHANNEL_ORDER if source.is_int8 else ORDER
    ]
    # A plane for each row's worth of channels. A row's 8 pieces trade places by the row's number.
    planes = ordered.reshape(filters, -1, 8, row // 8).transpose(1, 0, 2, 3)
    rows = np.arange(filters)[:, None]
    return planes[:, rows, np.arange(8) ^ rows % 8].ravel()
