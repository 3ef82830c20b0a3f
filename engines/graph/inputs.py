"""Makes a network take planes of RGB in 0..1, whatever its file takes."""

from dataclasses import replace

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Writer, attributes

from ..conventions import Input
from .network import Network, inputs_of


def with_standard_input(network: Network, wanted: Input) -> Network:
    """Where the first layer allows, the change goes into its weights, and costs nothing to run."""
    if wanted.channels_last:
        network = _channels_first(network)
    if not (wanted.bgr or wanted.white != 1 or wanted.mean):
        return network
    order = np.arange(network.shape[1])[:: -1 if wanted.bgr else 1]
    first = _only_reader(network)
    is_dense = first and first.op_type == "Conv" and attributes(first).get("group", 1) == 1
    if first and is_dense and first.input[1] in network.constants and not wanted.mean:
        kernel = network.constants[first.input[1]][:, order] * np.float32(wanted.white)

        def rule(node: NodeProto, graph: Writer) -> object:
            inputs = (network.input, kernel, *node.input[2:])
            return node is first and graph.op(
                "Conv", *inputs, out=node.output[0], **attributes(node)
            )

        return network.rewritten(rule)
    graph = network.writer()
    x = image = graph.name("images")
    if wanted.bgr:
        x = graph.op("Gather", x, order, axis=1)
    x = graph.op("Mul", x, float(wanted.white))
    if wanted.mean:
        mean, std = np.array([wanted.mean, wanted.std], np.float32)[..., None, None]
        graph.op("Div", graph.op("Sub", x, mean), std)
    return _in_front(network, graph, image)


def _channels_first(network: Network) -> Network:
    batch, height, width, channels = network.shape
    network = replace(network, shape=(batch, channels, height, width))
    first = _only_reader(network)
    if first and first.op_type == "Transpose" and attributes(first).get("perm") == [0, 3, 1, 2]:
        nodes = [node for node in network.nodes if node is not first]
        return replace(network, nodes=nodes, input=first.output[0])
    graph = network.writer()
    graph.op("Transpose", image := graph.name("images"), perm=[0, 2, 3, 1])
    return _in_front(network, graph, image)


def _only_reader(network: Network) -> NodeProto | None:
    readers = [node for node in network.nodes if network.input in inputs_of(node)]
    return readers[0] if len(readers) == 1 else None


def _in_front(network: Network, graph: Writer, image: str) -> Network:
    """The writer's nodes lead from `image`, the new input, to the old one."""
    graph.rename_last(network.input)
    nodes = [*graph.nodes, *network.nodes]
    return replace(network, input=image).remade(nodes, graph, network.outputs)
