"""Writes a network in which some convolutions work in INT8."""

from collections.abc import Collection, Mapping

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Writer, attributes

from ..graph.int8 import Int8Kernel, write_channel_factors, write_rounding
from ..graph.network import Network
from .layers import Layers
from .ranges import Ranges


def with_int8(layers: Layers, ranges: Mapping[str, Ranges], chosen: Collection[str]) -> Network:
    """`chosen` are some of `layers.convolutions`. The others go on reading exact maps."""
    return layers.network.rewritten(_Rewrite(layers, ranges, chosen).rule)


class _Rewrite:
    """Each tensor that a chosen convolution reads gets a rounded twin, straight after itself.

    A backend can then round a map in the kernel that computes it. An original that nothing reads
    any longer is dropped.
    """

    def __init__(
        self, layers: Layers, ranges: Mapping[str, Ranges], chosen: Collection[str]
    ) -> None:
        self._layers = layers
        self._ranges = ranges
        self._chosen = set(chosen)
        self._twins: dict[str, str] = {}
        self._wanted: set[str] = set()
        for node in reversed(layers.network.nodes):
            if node.output[0] in self._chosen:
                self._wanted.add(node.input[0])
            elif node.output[0] in self._wanted:
                self._wanted.update(layers.moved(node.output[0]))

    def rule(self, node: NodeProto, graph: Writer) -> bool:
        if not graph.nodes:
            self._write_twin(self._layers.network.input, graph)
        if node.output[0] in self._chosen:
            self._write_convolution(node, graph)
        elif node.op_type == "Add":
            # A shortcut reads the rounded map, or that would have to be stored in both forms.
            terms = [self._restored(name, graph) for name in node.input]
            graph.op("Add", *terms, out=node.output[0])
        else:
            graph.nodes.append(node)
        for name in node.output:
            self._write_twin(name, graph)
        return True

    def _write_twin(self, name: str, graph: Writer) -> None:
        if name not in self._wanted:
            return
        node = self._layers.producers.get(name)
        if node and (moved := self._layers.moved(name)):
            inputs = [*(self._twins[part] for part in moved), *node.input[len(moved) :]]
            x = graph.op(node.op_type, *inputs, **attributes(node))
        elif node and self._ranges[name].may_round_early:
            x = write_channel_factors(graph, node.input[0], 1 / self._ranges[name].limits)
            x = graph.op(node.op_type, x, **attributes(node))
        else:
            x = write_channel_factors(graph, name, 1 / self._ranges[name].limits)
        self._twins[name] = write_rounding(graph, x)

    def _restored(self, name: str, graph: Writer) -> str:
        if name not in self._twins:
            return name
        return write_channel_factors(graph, self._twins[name], self._by_channel(name, "limits"))

    def _write_convolution(self, node: NodeProto, graph: Writer) -> None:
        source, constants = node.input[0], self._layers.network.constants
        exact, shape = self._layers.grouped_kernel(node), constants[node.input[1]].shape
        limits, means, mean_errors = (
            self._by_channel(source, field).reshape(len(exact), 1, -1, 1)
            for field in ("limits", "means", "mean_errors")
        )
        kernel = Int8Kernel.nearest_to((exact * limits).reshape(shape))
        # Rounding shifts each filter's mean result, and the bias takes that back.
        rounded = kernel.values().reshape(exact.shape) / limits
        shift = (rounded * (means + mean_errors) - exact * means).sum(axis=(2, 3)).ravel()
        bias = constants[node.input[2]] if any(node.input[2:]) else 0
        inputs = (self._twins[source], kernel.write(graph), (bias - shift).astype(np.float32))
        graph.op("Conv", *inputs, out=node.output[0], **attributes(node))

    def _by_channel(self, name: str, field: str) -> np.ndarray:
        by_map = {part: getattr(self._ranges[part], field) for part in self._layers.maps_in(name)}
        return self._layers.by_channel(name, by_map)
