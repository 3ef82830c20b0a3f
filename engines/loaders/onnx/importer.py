"""Turns any ONNX file's graph into a `Network` whose layers are plugin nodes where they can be."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnx.inliner import inline_local_functions
from onnx.reference import ReferenceEvaluator

from yoloserve.plugins.graphs import OPSET, Reader, Writer
from yoloserve.plugins.layers.layer import NAMESPACE
from yoloserve.plugins.layers.library import LAYERS, layer_of

from ...graph.lowering import shapes_of
from ...graph.network import Network
from ...graph.outputs import PREDICTIONS
from .halves import widen

# How exporters spell a constant. Patterns are easier to see once these are plain arrays.
FOLDED = {"Constant", "Identity", "Unsqueeze", "Squeeze", "Reshape", "Cast", "Concat"}


def import_network(model: ModelProto, outputs: Sequence[str]) -> Network:
    model = inline_local_functions(model) if model.functions else model
    _sort_nodes(model.graph)
    _free_our_names(model.graph)
    widen(model.graph)
    for node in model.graph.node:
        # ONNX has a ScatterND of its own, which is the one with no domain.
        if node.op_type in LAYERS and (node.op_type != "ScatterND" or node.domain):
            node.domain = NAMESPACE  # converters put these plugins in a domain of their choice
    if _opsets(model)[""] < OPSET:
        model.opset_import.append(helper.make_opsetid(NAMESPACE, 1))
        model = onnx.version_converter.convert_version(model, OPSET)
    constants = {item.name: numpy_helper.to_array(item) for item in model.graph.initializer}
    (image,) = (value for value in model.graph.input if value.name not in constants)
    nodes = [node for node in model.graph.node if not _fold(node, constants, _opsets(model))]
    shape = Reader(nodes=[], constants={}, values=[image]).shape(image.name)
    network = Network(nodes, constants, image.name, shape, outputs, _opsets(model))

    source = shapes_of(network)

    def recognise(node: NodeProto, graph: Writer) -> bool:
        if layer := layer_of(node):
            layer.write(graph, *node.input)
        elif not any(layer.recognise(node, source, graph) for layer in LAYERS.values()):
            return False
        graph.rename_last(node.output[0])
        return True

    network = network.rewritten(recognise)
    for node in network.nodes:
        shapes = [source.shape(name) for name in node.input]
        if (layer := layer_of(node)) and all(shapes):
            layer.check(shapes)
    return network


def _sort_nodes(graph: GraphProto) -> None:
    """Put each node after those that feed it. Converters to FP16 append their Casts at the end."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    feeders = [{makers[name] for name in node.input if name in makers} for node in graph.node]
    if any(feeder > index for index, some in enumerate(feeders) for feeder in some):
        order = TopologicalSorter(dict(enumerate(feeders))).static_order()
        nodes = [graph.node[index] for index in order]
        del graph.node[:]
        graph.node.extend(nodes)


def _free_our_names(graph: GraphProto) -> None:
    """Our own export has them, and counts as foreign once a tool has dropped its metadata."""

    def renamed(name: str) -> str:
        return f"exported.{name}" if name.startswith(PREDICTIONS) else name

    for node in graph.node:
        node.name = renamed(node.name)
        node.input[:] = [renamed(name) for name in node.input]
        node.output[:] = [renamed(name) for name in node.output]


def _opsets(model: ModelProto) -> dict[str, int]:
    return {
        "" if item.domain == "ai.onnx" else item.domain: item.version for item in model.opset_import
    }


def _fold(node: NodeProto, constants: dict[str, np.ndarray], opsets: Mapping[str, int]) -> bool:
    """If the node only spells a constant, add that to `constants` and say so."""
    if node.op_type not in FOLDED or not all(name in constants for name in node.input):
        return False
    feeds = {name: constants[name] for name in node.input}
    (value,) = ReferenceEvaluator(node, opsets={"": opsets[""]}).run(None, feeds)
    constants[node.output[0]] = np.asarray(value)
    return True
