"""FP16 for a strongly typed network, where the graph itself says what runs in which type."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TensorProto

from yoloserve.plugins.layers.layer import FLOAT16
from yoloserve.plugins.layers.library import layer_of

from .network import Network, inputs_of

# Operators that are safe in FP16: those whose inputs all hold data, and those whose first does.
ALL_INPUTS = {
    *("Conv", "ConvTranspose", "MatMul"),
    *("Add", "Sub", "Mul", "Concat", "Clip", "PRelu", "Max"),
}
FIRST_INPUT = {
    *("Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Elu", "Selu"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMax", "Resize", "SpaceToDepth"),
    *("Identity", "Slice", "Split", "Reshape", "Transpose", "Expand", "Softmax"),
}


def to_half(network: Network, raw_heads: list[str]) -> Network:
    """Convert everything up to the last convolutions and the raw heads. Box arithmetic stays FP32.

    A converted tensor gets an FP16 *twin* with a new name, and a cast offers it in FP32 under the
    old one. So any node can read either. Casts that nothing reads are dropped.
    """
    trunk = _trunk(network, raw_heads)
    graph = network.writer()
    twins = {network.input: graph.name(f"{network.input}.fp16")}
    made_in_half = {network.input}  # for these the twin is the source, and the FP32 one the cast
    graph.op("Cast", twins[network.input], to=TensorProto.FLOAT, out=network.input)

    def twin_of(name: str) -> str:
        if not name:  # an optional input that is left out
            return name
        if name not in twins:
            twins[name] = graph.name(f"{name}.fp16")
            if name in network.constants:
                limit = np.finfo(np.float16).max
                values = np.clip(network.constants[name], -limit, limit)
                graph.constants[twins[name]] = np.asarray(values, np.float16)
            else:
                graph.op("Cast", name, to=TensorProto.FLOAT16, out=twins[name])
        return twins[name]

    for original in network.nodes:
        data_inputs, layer = _data_inputs(original), layer_of(original)
        is_fed_half = any(original.input[index] in made_in_half for index in data_inputs)
        is_in_trunk = not trunk.isdisjoint(original.output)
        # YoloLayer reads FP16 and writes FP32, so it needs no cast before it.
        writes_fp32 = layer is not None and layer.result_type(FLOAT16) != FLOAT16
        converts = original.op_type == "Conv" or (is_fed_half and (is_in_trunk or writes_fp32))
        if not converts:
            graph.nodes.append(original)
            continue
        node = deepcopy(original)
        for index in data_inputs:
            node.input[index] = twin_of(original.input[index])
        graph.nodes.append(node)
        if writes_fp32:
            continue
        for index, name in enumerate(original.output):
            node.output[index] = twins[name] = graph.name(f"{name}.fp16")
            made_in_half.add(name)
            graph.op("Cast", twins[name], to=TensorProto.FLOAT, out=name)
    outputs = [twins[name] if name in made_in_half else name for name in network.outputs]
    converted = replace(network, input=twins[network.input], halves=frozenset(twins.values()))
    return converted.remade(graph.nodes, graph, outputs)


def _trunk(network: Network, raw_heads: list[str]) -> set[str]:
    """The tensors that a convolution or a raw head depends on, and those themselves."""
    trunk = set(raw_heads)
    for node in reversed(network.nodes):
        if node.op_type == "Conv" or trunk.intersection(node.output):
            trunk.update(node.output, inputs_of(node))
    return trunk


def _data_inputs(node: NodeProto) -> list[int]:
    """The places of the inputs that become FP16. None for an operator that is not safe in it."""
    places = range(len(node.input))
    if layer := layer_of(node):
        return [place for place in places if place not in layer.index_inputs]
    if node.op_type in ALL_INPUTS:
        return list(places)
    if node.op_type == "Pad":  # the data, and the value to pad with
        return [place for place in places if place in (0, 2)]
    gives_indices = len(node.output) > 1 and node.op_type != "Split"  # as MaxPool can
    if node.op_type in FIRST_INPUT and not gives_indices:
        return [0]
    return []
