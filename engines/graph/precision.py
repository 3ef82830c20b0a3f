"""FP16 for a strongly typed network, where the graph itself says what runs in which type."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TensorProto

from yoloserve.plugins.layers.layer import FLOAT16
from yoloserve.plugins.layers.library import layer_of

from .network import HALF, Network, inputs_of

# Operators that are safe in FP16: those whose inputs all hold data, and those whose first does.
ALL_INPUTS = {"Conv", "ConvTranspose", "Add", "Sub", "Mul", "Concat", "Clip", "PRelu", "Max"}
FIRST_INPUT = {
    *("Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Elu", "Selu"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMax", "Resize", "SpaceToDepth"),
    *("Identity", "Slice", "Split", "Reshape", "Transpose", "Expand"),
}


def to_half(network: Network, raw_heads: list[str]) -> Network:
    """Convert everything up to the last convolutions and the raw heads. Box arithmetic stays FP32.

    Each converted tensor is also offered in FP32 under its old name, and the other way round.
    Casts that nothing reads are dropped.
    """
    trunk = set(raw_heads)
    for node in reversed(network.nodes):
        if node.op_type == "Conv" or trunk.intersection(node.output):
            trunk.update(node.output, inputs_of(node))

    graph, half = network.writer(), {network.input}
    graph.op("Cast", network.input + HALF, to=TensorProto.FLOAT, out=network.input)
    casts: set[str] = set()

    def as_half(name: str) -> str:
        if name in network.constants:
            limit = np.finfo(np.float16).max
            values = np.clip(network.constants[name], -limit, limit)
            graph.constants[name + HALF] = np.asarray(values, np.float16)
        elif name and name not in half and name not in casts:
            casts.add(name)
            graph.op("Cast", name, to=TensorProto.FLOAT16, out=name + HALF)
        return name and name + HALF

    for original in network.nodes:
        data, layer = _data_inputs(original), layer_of(original)
        fed_half = any(original.input[i] in half for i in data)
        wanted = trunk.intersection(original.output)
        keeps_type = not layer or layer.result_type(FLOAT16) == FLOAT16
        if original.op_type != "Conv" and not (fed_half and (wanted or not keeps_type)):
            graph.nodes.append(original)
            continue
        node = deepcopy(original)
        node.input[:] = [as_half(name) if i in data else name for i, name in enumerate(node.input)]
        graph.nodes.append(node)
        for i, name in enumerate(original.output if keeps_type else ()):
            half.add(name)
            node.output[i] = name + HALF
            graph.op("Cast", name + HALF, to=TensorProto.FLOAT, out=name)
    outputs = [name + HALF if name in half else name for name in network.outputs]
    return replace(network, input=network.input + HALF).remade(graph.nodes, graph, outputs)


def _data_inputs(node: NodeProto) -> list[int]:
    if layer := layer_of(node):
        return [i for i in range(len(node.input)) if i not in layer.index_inputs]
    if node.op_type in ALL_INPUTS:
        return list(range(len(node.input)))
    if node.op_type == "Pad":
        return list(range(0, min(3, len(node.input)), 2))
    return (
        [0]
        if node.op_type in FIRST_INPUT and (node.op_type == "Split" or not node.output[1:])
        else []
    )
