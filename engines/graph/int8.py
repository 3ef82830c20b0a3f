"""How a network says that it works in INT8. It is standard ONNX, with symmetric Q/DQ nodes.

    activation -> Mul -> QuantizeLinear -> DequantizeLinear -> pools and routes -> Conv
                                                   int8 kernel -> DequantizeLinear -^

TensorRT allows a feature map only one scale. So `Mul` first brings each channel into the range from
-1 to 1, and the next kernels hold the inverse of those factors. All maps then have the same STEP,
and a route can join them as they are.

Where `Mul` stands before a leaky ReLU and not after it, the values fit the range there already, and
a backend may round them early.
"""

from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Reader, Writer, attributes

from .network import Network

STEP = 1 / 128
LOWEST, HIGHEST = -128, 127  # levels of a map


@dataclass(frozen=True)
class Int8Kernel:
    levels: np.ndarray  # filters x channels x height x width, from -127 to 127
    scales: np.ndarray  # for each filter

    @classmethod
    def nearest_to(cls, kernel: np.ndarray) -> "Int8Kernel":
        largest = np.abs(kernel).max(axis=(1, 2, 3))
        scales = np.maximum(largest / HIGHEST, 1e-12).astype(np.float32)  # a filter may be all 0
        return cls(np.rint(kernel / scales[:, None, None, None]).astype(np.int8), scales)

    @classmethod
    def of(cls, convolution: NodeProto, source: Reader) -> "Int8Kernel | None":
        """None for a convolution in floating point."""
        if not (node := source.producer(convolution.input[1], "DequantizeLinear")):
            return None
        return cls(*(np.asarray(source.constant(name)) for name in node.input[:2]))

    def values(self) -> np.ndarray:
        return self.levels * self.scales[:, None, None, None]

    def write(self, graph: Writer) -> str:
        zeros = np.zeros(len(self.scales), np.int8)
        return graph.op("DequantizeLinear", self.levels, self.scales, zeros, axis=0)


def write_rounding(graph: Writer, x: str) -> str:
    """The nearest multiples of STEP that 8 bits can hold."""
    step, zero = graph.operand(STEP), graph.operand(np.zeros((), np.int8))
    return graph.op("DequantizeLinear", graph.op("QuantizeLinear", x, step, zero), step, zero)


def write_channel_factors(graph: Writer, x: str, factors: np.ndarray) -> str:
    return graph.op("Mul", x, factors.astype(np.float32).reshape(1, -1, 1, 1))


def moved_maps(node: NodeProto, source: Reader) -> list[str]:
    """The inputs of a node that only picks among their values, and so can work on INT8 maps.

    For any other node, none.
    """
    given = attributes(node)
    match node.op_type:
        case "Concat" if given["axis"] == 1:
            has_constant = any(source.constant(name) is not None for name in node.input)
            return [] if has_constant else list(node.input)
        case "Slice" if sliced_channels(node, source):
            return [node.input[0]]
        case "MaxPool" if len(node.output) == 1:
            return [node.input[0]]
        case "Resize" if given.get("mode", b"nearest") == b"nearest":
            return [node.input[0]]
    return []


def sliced_channels(node: NodeProto, source: Reader) -> slice | None:
    """What a Slice takes, if it cuts only the channels."""
    constants = [source.constant(name) for name in node.input[1:]]
    if len(constants) < 3 or any(value is None for value in constants):
        return None
    starts, ends, axes, *steps = (np.asarray(value).tolist() for value in constants)
    return slice(starts[0], ends[0]) if axes == [1] and steps in ([], [[1]]) else None


def leak_of(node: NodeProto) -> float | None:
    """The slope below zero of a ReLU of any kind. A positive factor can pass through those."""
    if node.op_type == "LeakyRelu":
        return attributes(node).get("alpha", 0.01)
    return 0.0 if node.op_type == "Relu" else None


def without_rounding(network: Network) -> Network:
    """The same weights and ranges, but the maps keep all their digits."""
    source = Reader(network.nodes, network.constants)

    def rule(node: NodeProto, graph: Writer) -> object:
        if node.op_type == "Conv" and (kernel := Int8Kernel.of(node, source)):
            inputs = (node.input[0], kernel.values(), node.input[2])
            return graph.op("Conv", *inputs, out=node.output[0], **attributes(node))
        rounding = node.op_type == "DequantizeLinear" and source.producer(
            node.input[0], "QuantizeLinear"
        )
        if not rounding:
            return False
        return graph.op(
            "Clip", rounding.input[0], LOWEST * STEP, HIGHEST * STEP, out=node.output[0]
        )

    return network.rewritten(rule)
