"""Counts the values of each channel of the maps. More pictures take no more memory."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from ..backends.onnxruntime import CpuGraph, Session
from ..cores import available_cores
from .layers import Layers

# A value's bin is the first 9 bits of its FP16 form: the sign, and 8 bins for each power of two.
DROPPED_BITS, BINS = 7, 512
_MIDDLES = (np.arange(BINS, dtype=np.uint16) << DROPPED_BITS | 1 << DROPPED_BITS - 1).view(
    np.float16
)
BIN_VALUES = np.where(np.isfinite(_MIDDLES), _MIDDLES, 0).astype(np.float64)
BIN_VALUES[[0, BINS // 2]] = 0  # these hold the zeros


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
        for counts, plane in zip(self.counts, halves.view(np.uint16) >> DROPPED_BITS, strict=True):
            counts += np.bincount(plane.ravel(), minlength=BINS)
        self.sums += means.ravel()
        self.pictures += 1


def collect_statistics(layers: Layers, inputs: Iterable[np.ndarray]) -> dict[str, Statistics]:
    graph = layers.network.writer()
    halves = [graph.op("Cast", name, to=TensorProto.FLOAT16) for name in layers.maps]
    means = [graph.op("GlobalAveragePool", name) for name in layers.maps]
    network = layers.network.extended(graph, [*halves, *means])
    session = Session(CpuGraph.of(replace(network, halves=frozenset(halves))), available_cores())
    found = {
        name: Statistics(np.zeros((channels, BINS), np.int64), np.zeros(channels))
        for name, channels in zip(layers.maps, map(layers.channels, layers.maps), strict=True)
    }
    try:
        for planes in inputs:
            arrays = [batch[0] for batch in session.run(planes[None], network.outputs)]
            for index, statistics in enumerate(found.values()):
                statistics.add(halves=arrays[index], means=arrays[len(found) + index])
    finally:
        session.close()
    return found
