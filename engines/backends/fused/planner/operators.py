"""Which ONNX operators the fused backend has, and what their attributes mean to its kernels."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import NodeProto, helper

from yoloserve.plugins.graphs import Reader, Writer, attributes, either_order
from yoloserve.plugins.layers.mish import SATURATED, Mish

from ....errors import UnsupportedModel
from ....graph.int8 import leak_of
from ....graph.lowering import shapes_of
from ....graph.network import Network
from ..arguments import Activation, Window

ACTIVATIONS = {
    *(Mish.name, "Swish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"),
    *("Elu", "Selu", "Clip", "HardSigmoid"),
}
POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool"}
MOVES = {"Slice", "Pad", "Reshape", "SpaceToDepth", "ReduceMax"}
ATTENTION = "MapAttention"  # as attention.py writes it
OTHERS = {"Conv", "Add", "Mul", "Concat", "Resize", "Identity", ATTENTION}
OPERATORS = ACTIVATIONS | POOLS | MOVES | OTHERS
Q_DQ = {"QuantizeLinear", "DequantizeLinear"}  # only as graph/int8.py has them
# Of Resize, the rules for a pixel's place and for rounding it that repeat each pixel equally often.
REPEATING = {
    (b"asymmetric", b"floor"),
    *((place, b"round_prefer_floor") for place in (b"half_pixel", b"pytorch_half_pixel")),
}


def refuse(node: NodeProto, problem: str) -> UnsupportedModel:
    return UnsupportedModel(f"the fused backend has no {node.op_type} {problem}")


def require_known_operators(network: Network, is_int8: bool) -> None:
    known = OPERATORS | Q_DQ if is_int8 else OPERATORS
    if missing := sorted({node.op_type for node in network.nodes} - known):
        raise UnsupportedModel(f"the fused backend lacks the operators {', '.join(missing)}")


def one_image_shapes(network: Network) -> Reader:
    """ONNX does not know the planner's own nodes. Each has the shape of its first input."""
    nodes = [
        helper.make_node("Identity", node.input[:1], node.output)
        if node.op_type in ("Swish", "ToInt8", ATTENTION)
        else node
        for node in network.nodes
    ]
    return shapes_of(replace(network, nodes=nodes, shape=(1, *network.shape[1:])))


def with_swish(network: Network) -> Network:
    """x * sigmoid(x) as one node, which a convolution can take as its activation."""
    source = Reader(network.nodes, network.constants)

    def rule(node: NodeProto, graph: Writer) -> object:
        for x, gate in either_order(node) if node.op_type == "Mul" else ():
            sigmoid = source.producer(gate, "Sigmoid")
            if sigmoid and sigmoid.input[0] == x:
                return graph.op("Swish", x, out=node.output[0])
        return False

    return network.rewritten(rule)


def with_rounding(network: Network) -> Network:
    """Each map's factors and its Q/DQ pair as one node, `ToInt8`, behind its activation."""
    source = Reader(network.nodes, network.constants)
    producers = {node.output[0]: node for node in network.nodes}

    def rule(node: NodeProto, graph: Writer) -> object:
        is_second = node.op_type == "DequantizeLinear"
        if not (first := is_second and source.producer(node.input[0], "QuantizeLinear")):
            return False
        before = producers[first.input[0]]
        if leak_of(before) is not None:
            x, factors = producers[before.input[0]].input
            x = graph.op(before.op_type, x, **attributes(before))
        elif before.op_type == "Mul":
            x, factors = before.input
        else:  # a pool or a route, of maps that are rounded already
            return graph.op("Identity", first.input[0], out=node.output[0])
        return graph.op("ToInt8", x, factors, out=node.output[0])

    return network.rewritten(rule)


def activation_of(node: NodeProto, constants: Sequence[np.ndarray | None]) -> Activation:
    """`constants` are the node's inputs after the first. Defaults are ONNX's."""
    given = attributes(node)
    match node.op_type:
        case Mish.name if given.get("threshold", SATURATED) >= SATURATED:
            return Activation("mish")
        case "Swish" | "Sigmoid" | "Tanh":
            return Activation(node.op_type.lower())
        case "Relu":
            return Activation("leaky", 0.0)
        case "LeakyRelu" if 0 <= given.get("alpha", 0.01) <= 1:
            return Activation("leaky", given.get("alpha", 0.01))
        case "Elu":
            return Activation("elu", given.get("alpha", 1.0), 1.0)
        case "Selu":
            return Activation("elu", given.get("alpha", 1.6732632), given.get("gamma", 1.050701))
        case "HardSigmoid":
            return Activation("hard_sigmoid", given.get("alpha", 0.2), given.get("beta", 0.5))
        case "Clip" if len(constants) == 2 and all(bound is not None for bound in constants):
            low, high = (float(np.asarray(bound).item()) for bound in constants)
            return Activation("clip", low, high)
    raise refuse(node, "with these settings")


def window_of(node: NodeProto, size: Sequence[int]) -> Window:
    given = attributes(node)
    counts_padding = given.get("count_include_pad") and any(given.get("pads", ()))
    if given.get("auto_pad", b"NOTSET") != b"NOTSET" or counts_padding:
        raise refuse(node, "with auto_pad or count_include_pad")
    height, width = size
    stride_y, stride_x = given.get("strides", (1, 1))
    pad_top, pad_left, *_ = given.get("pads", (0, 0))
    dilation_y, dilation_x = given.get("dilations", (1, 1))
    return Window(height, width, stride_y, stride_x, pad_top, pad_left, dilation_y, dilation_x)


def repeats_pixels(resize: NodeProto) -> bool:
    """Whether that is all it does, if its factors are whole."""
    given = attributes(resize)
    place = given.get("coordinate_transformation_mode", b"half_pixel")
    rounding = given.get("nearest_mode", b"round_prefer_floor")
    return given.get("mode", b"nearest") == b"nearest" and (place, rounding) in REPEATING


def own_places(shape: tuple[int, ...]) -> np.ndarray:
    """The places of a tensor that nothing has moved: each element's own index."""
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def move(node: NodeProto, x: np.ndarray, constants: Sequence, shape: Sequence[int]) -> np.ndarray:
    """What one of MOVES, but for ReduceMax, does to the places `x`. `shape` is its result's.

    Both have a first axis for the batch, of 1.
    """
    if min(shape, default=0) < 1:
        raise refuse(node, "whose result has no known size")
    if node.op_type == "Reshape":
        return x.reshape(shape)
    if node.op_type == "SpaceToDepth":
        size, (_, channels, height, width) = attributes(node)["blocksize"], x.shape
        blocks = x.reshape(1, channels, height // size, size, width // size, size)
        return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(shape)
    is_fixed = len(constants) == 1 and constants[0] is not None
    if node.op_type == "Pad" and is_fixed and constants[0].min() >= 0 and not attributes(node):
        return np.pad(x, constants[0].reshape(2, -1).T, constant_values=-1)
    if node.op_type == "Slice" and (span := channel_span(constants)):
        return x[:, span.start : span.stop]
    raise refuse(node, "with these settings")


def channel_span(constants: Sequence) -> range | None:
    """The channels that a Slice with these inputs takes, or None if it does anything else."""
    if len(constants) != 3 or any(value is None for value in constants):
        return None
    starts, ends, axes = (value.tolist() for value in constants)
    return range(starts[0], ends[0]) if axes == [1] and 0 <= starts[0] < ends[0] else None
