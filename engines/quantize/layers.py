"""Which convolutions of a network can work in INT8, and where their inputs come from."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import attributes

from ..graph.int8 import moved_maps, sliced_channels
from ..graph.lowering import shapes_of
from ..graph.network import Network


class Layers:
    """A *map* here is a tensor that is computed. Routes, pools and upsampling only move maps."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.graph = shapes_of(
            replace(network, shape=(max(1, network.shape[0]), *network.shape[1:]))
        )
        self.producers = {name: node for node in network.nodes for name in node.output}
        self.total = sum(node.op_type == "Conv" for node in network.nodes)
        # By their outputs. A first layer is left out: it is cheap, and would round the pixels.
        self.convolutions: dict[str, NodeProto] = {}
        follows_convolution: set[str] = set()
        for node in network.nodes:
            if (
                node.op_type == "Conv"
                and node.input[0] in follows_convolution
                and self._suits(node)
            ):
                self.convolutions[node.output[0]] = node
            if node.op_type == "Conv" or follows_convolution.intersection(node.input):
                follows_convolution.update(node.output)
        read = (self.maps_in(node.input[0]) for node in self.convolutions.values())
        self.maps = list(dict.fromkeys(name for names in read for name in names))

    def _suits(self, node: NodeProto) -> bool:
        kernel = self.graph.constant(node.input[1])
        has_fixed_bias = all(name in self.network.constants for name in node.input[2:] if name)
        shapes = [self.graph.shape(name) for name in (*self.maps_in(node.input[0]), node.input[0])]
        is_sized = all(len(shape) == 4 and min(shape) > 0 for shape in shapes)
        return kernel is not None and kernel.dtype == np.float32 and has_fixed_bias and is_sized

    def moved(self, name: str) -> list[str]:
        """The tensors whose values this one only moves. None for a map."""
        node = self.producers.get(name)
        return moved_maps(node, self.graph) if node else []

    def maps_in(self, name: str) -> list[str]:
        return [found for part in self.moved(name) for found in self.maps_in(part)] or [name]

    def by_channel(self, name: str, by_map: Mapping[str, np.ndarray]) -> np.ndarray:
        """A value for each channel of a tensor, from those for the channels of each map."""
        parts = [self.by_channel(part, by_map) for part in self.moved(name)]
        if not parts:
            return by_map[name]
        node = self.producers[name]
        if node.op_type == "Slice":
            return parts[0][sliced_channels(node, self.graph)]
        return np.concatenate(parts)

    def channels(self, name: str) -> int:
        return self.graph.shape(name)[1]

    def grouped_kernel(self, node: NodeProto) -> np.ndarray:
        """Groups x filters x channels x cells."""
        kernel, groups = self.network.constants[node.input[1]], attributes(node).get("group", 1)
        return kernel.reshape(groups, len(kernel) // groups, kernel.shape[1], -1)
