"""The weights of a chain's later links, laid out as the kernel keeps them in shared memory."""

import numpy as np

from ..planner.steps import Chain, round_up
from ..tiles import power_of_two

# Of each 32 filters, the tensor cores give a thread 4 pairs that lie 8 apart. Position i takes
# filter ORDER[i], so that those are 8 neighbours. The next product's channels are then in it too.
ORDER = np.arange(32).reshape(4, 4, 2).transpose(1, 0, 2).ravel()


def width(channels: int) -> int:
    return max(32, power_of_two(channels))


def later_matrices(step: Chain) -> np.ndarray:
    kernels = (k for link in step.links[1:] for k in (link.kernel, link.joined_kernel))
    packed = [_pack(kernel[:, :, 0, 0]) for kernel in kernels if kernel is not None]
    return np.concatenate([np.zeros(0, np.float32), *packed])


def _pack(kernel: np.ndarray) -> np.ndarray:
    filters, channels = width(kernel.shape[0]), round_up(width(kernel.shape[1]), 64)
    padded = np.pad(kernel, [(0, filters - kernel.shape[0]), (0, channels - kernel.shape[1])])
    ordered = padded.reshape(-1, 32, channels)[:, ORDER].reshape(filters, -1, 32)[:, :, ORDER]
    # A plane for each 64 channels. A row's 8 pieces of 16 bytes trade places by the row's number.
    planes = ordered.reshape(filters, -1, 8, 8).transpose(1, 0, 2, 3)
    rows = np.arange(filters)[:, None]
    return planes[:, rows, np.arange(8) ^ rows % 8].ravel()
