"""Counts the values of each channel of the maps. More pictures take no more memory."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from onnx import TensorProto

from ..backends.onnxruntime import CpuGraph, Session
from ..cores import available_cores
from .layers import Layers
from .passes import share_cores

# A value's bin is the first 9 bits of its FP16 form: the sign, and 8 bins for each power of two.
DROPPED_BITS, BINS = 7, 512
_MIDDLES = (np.arange(BINS, dtype=np.uint16) << DROPPED_BITS | 1 << DROPPED_BITS - 1).view(
    np.float16
)
BIN_VALUES = np.where(np.isfinite(_MIDDLES), _MIDDLES, 0).astype(np.float64)
BIN_VALUES[[0, BINS // 2]] = 0  # these hold the zeros
# So many values are counted in one call. More would leave the cache, and with fewer the threads
# would mostly wait for Python's lock.
BLOCK_VALUES = 1 << 17


@dataclass
class Statistics:
    """Of one map."""

    counts: np.ndarray  # channels x BINS
    sums: np.ndarray  # of each picture's mean, by channel
    pictures: int = 0

    @property
    def shares(self) -> np.ndarray:
        return self.counts / self.counts.sum(axis=1, keepdims=True)

    @property
    def means(self) -> np.ndarray:
        return self.sums / self.pictures

    def add(self, halves: np.ndarray, means: np.ndarray) -> None:
        planes = halves.view(np.uint16).reshape(len(halves), -1)
        step = max(1, BLOCK_VALUES // planes.shape[1])
        for start in range(0, len(planes), step):
            counts = self.counts[start : start + step]
            first_bins = np.arange(0, counts.size, BINS)[:, None]
            bins = (planes[start : start + step] >> DROPPED_BITS) + first_bins
            counts += np.bincount(bins.ravel(), minlength=counts.size).reshape(counts.shape)
        self.sums += means.ravel()
        self.pictures += 1


def collect_statistics(layers: Layers, inputs: Iterable[np.ndarray]) -> dict[str, Statistics]:
    graph = layers.network.writer()
    halves = [graph.op("Cast", name, to=TensorProto.FLOAT16) for name in layers.maps]
    means = [graph.op("GlobalAveragePool", name) for name in layers.maps]
    network = layers.network.extended(graph, [*halves, *means])
    # With all its maps kept, a picture takes about twice the memory, which a small machine lacks.
    at_once, threads = share_cores(2 * network.shape[2] * network.shape[3], cores_each=4)
    session = Session(CpuGraph.of(replace(network, halves=frozenset(halves))), threads)
    found = {
        name: Statistics(np.zeros((channels, BINS), np.int64), np.zeros(channels))
        for name, channels in zip(layers.maps, map(layers.channels, layers.maps), strict=True)
    }

    def run(planes: np.ndarray) -> list[np.ndarray]:
        return [batch[0] for batch in session.run(planes[None], network.outputs)]

    unread = iter(inputs)
    with closing(session), ThreadPoolExecutor(available_cores()) as pool:
        while group := list(islice(unread, at_once)):
            for arrays in pool.map(run, group):  # in order, so that the sums are always the same
                list(pool.map(Statistics.add, found.values(), arrays, arrays[len(found) :]))
    return found
