"""Turns any ONNX file's graph into a `Network` whose layers are plugin nodes where they can be."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.inliner import inline_local_functions
from onnx.reference import ReferenceEvaluator

from yoloserve.plugins.graphs import OPSET, Reader, Writer, attributes
from yoloserve.plugins.layers.layer import NAMESPACE
from yoloserve.plugins.layers.library import LAYERS, layer_of

from ...errors import ModelError
from ...graph.lowering import shapes_of
from ...graph.network import Network
from ...graph.outputs import PREDICTIONS
from ..families.file import listed
from .halves import widen

INPUT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16)
# How exporters spell a constant. Patterns are easier to see once these are plain arrays.
FOLDED = {"Constant", "Identity", "Unsqueeze", "Squeeze", "Reshape", "Cast", "Concat"}


def input_shape(path: Path, graph: GraphProto) -> tuple[int, ...]:
    """As the file declares it, with -1 for what is dynamic. Its channels come second or last."""
    declared = Reader(nodes=[], constants={}, values=graph.input)
    weights = {item.name for item in graph.initializer}  # old exporters list these as inputs too
    inputs = {one.name: declared.shape(one.name) for one in graph.input if one.name not in weights}
    types = [declared.element_type(name) for name in inputs]
    for shape in inputs.values() if len(inputs) == 1 and types[0] in INPUT_TYPES else ():
        if len(shape) == 4 and {shape[1], shape[3]} & {1, 3} and 1 not in shape[2:3]:
            return shape
    kinds = ", ".join(map(TensorProto.DataType.Name, types))
    raise ModelError(
        f"{path} takes {listed(inputs)} as {kinds or 'input'}. Supported is one FP32 or FP16 "
        "input of N x 3 x H x W, or N x H x W x 3."
    )


def import_network(
    model: ModelProto, outputs: Sequence[str], shape: tuple[int, ...] = ()
) -> Network:
    """It changes `model`. `shape` is for the input, in place of the one that it declares."""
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
    _lower_opset(model)
    for node in model.graph.node:
        # tensorrt_demos writes an older opset's Split, under whichever opset is the newest.
        if node.op_type == "Split" and not (
            any(node.input[1:]) or "num_outputs" in attributes(node)
        ):
            node.attribute.append(helper.make_attribute("num_outputs", len(node.output)))
    constants = {item.name: numpy_helper.to_array(item) for item in model.graph.initializer}
    (image,) = (value for value in model.graph.input if value.name not in constants)
    nodes = [node for node in model.graph.node if not _fold(node, constants, _opsets(model))]
    shape = shape or Reader(nodes=[], constants={}, values=[image]).shape(image.name)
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


def _lower_opset(model: ModelProto) -> None:
    """To the oldest that has the same operators.

    A script that names no opset gets the newest, which ONNX Runtime and TensorRT may not know yet.
    """
    (standard,) = (item for item in model.opset_import if item.domain in ("", "ai.onnx"))
    nodes = [*model.graph.node]
    for node in nodes:  # it grows by the bodies of an If or a Loop
        nodes += (inner for attribute in node.attribute for inner in attribute.g.node)
    kinds = {node.op_type for node in nodes if node.domain in ("", "ai.onnx")}
    changes = (onnx.defs.get_schema(kind, standard.version).since_version for kind in kinds)
    standard.version = max([OPSET, *changes])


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
