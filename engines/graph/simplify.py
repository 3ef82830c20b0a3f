"""Rewrites that give other tools' graphs the plain form of Darknet's, with the same answers."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TensorProto

from yoloserve.plugins.graphs import Reader, Writer, attributes, either_order

from .int8 import sliced_channels
from .lowering import shapes_of
from .network import Network, inputs_of

NEAREST = {
    "mode": "nearest",
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}


def fold_into_convolutions(network: Network) -> Network:
    """A batch norm, or a factor or term for each filter, becomes part of the weights before it."""
    constants, graph = dict(network.constants), network.writer()
    readers = Counter(name for node in network.nodes for name in inputs_of(node))
    readers.update(network.outputs)
    convolutions: dict[str, NodeProto] = {}  # by their outputs
    for node in network.nodes:
        before = next((convolutions[name] for name in node.input if name in convolutions), None)
        if before and readers[before.output[0]] == 1:
            kernel, *bias = (constants[name] for name in before.input[1:] if name)
            if affine := _as_affine(node, len(kernel), constants):
                factor, term = affine
                weights = kernel * factor.reshape(-1, 1, 1, 1), sum(bias) * factor + term
                before.input[1:] = [graph.operand(one.astype(np.float32)) for one in weights]
                constants |= graph.constants
                before.output[0] = node.output[0]
                convolutions[node.output[0]] = before
                continue
        has_weights = all(name in constants for name in node.input[1:] if name)
        if node.op_type == "Conv" and has_weights and constants[node.input[1]].ndim == 4:
            node = convolutions[node.output[0]] = deepcopy(node)
        graph.nodes.append(node)
    return network.remade(graph.nodes, graph, network.outputs)


def _as_affine(
    node: NodeProto, filters: int, constants: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The factor and the term for each channel, if that is all that the node does."""
    if node.op_type == "BatchNormalization" and all(name in constants for name in node.input[1:]):
        scale, bias, mean, variance = (constants[name].astype(float) for name in node.input[1:])
        factor = scale / np.sqrt(variance + attributes(node).get("epsilon", 1e-5))
        return factor, bias - mean * factor
    for _, name in either_order(node) if node.op_type in ("Mul", "Add") else ():
        value = constants.get(name)
        if value is None or value.ndim > 4:
            continue
        if value.size == 1 or value.shape in ((filters, 1, 1), (1, filters, 1, 1)):
            values = np.broadcast_to(value.ravel(), filters)
            is_factor = node.op_type == "Mul"
            return (values, np.zeros(filters)) if is_factor else (np.ones(filters), values)
    return None


def pictured_tensors(network: Network) -> set[str]:
    """Those that depend on the picture's values, and not only on its shape."""
    pictured = {network.input}
    for node in network.nodes:
        if node.op_type not in ("Shape", "Size") and not pictured.isdisjoint(inputs_of(node)):
            pictured.update(filter(None, node.output))
    return pictured


def computed_constants(network: Network) -> list[str]:
    """What a dynamic file works out from its input's shape, and then applies to the picture."""
    pictured = pictured_tensors(network)
    read = (node.input for node in network.nodes if not pictured.isdisjoint(node.output))
    names = dict.fromkeys(name for some in read for name in some if name)
    return [name for name in names if name not in pictured and name not in network.constants]


def with_constants(network: Network, values: Mapping[str, np.ndarray]) -> Network:
    """These tensors are no longer computed."""
    nodes = [node for node in network.nodes if not values.keys() >= set(node.output)]
    made = {name for node in nodes for name in node.output}
    known = {name: value for name, value in values.items() if name not in made}
    network = replace(network, constants={**network.constants, **known})
    return network.remade(nodes, Writer(), network.outputs)


def for_any_batch(network: Network) -> Network:
    """Takes out the batch size that an exporter has traced into each Reshape and Resize.

    That is right only if the pictures stay on the first axis, so check the result by running it.
    """
    source = shapes_of(network)

    def rule(node: NodeProto, graph: Writer) -> object:
        if node.op_type not in ("Reshape", "Resize"):
            return False
        before, after = source.shape(node.input[0]), source.shape(node.output[0])
        if not (before and after) or min(*before, *after) < 1:
            return False
        x, out = node.input[0], node.output[0]
        if node.op_type == "Reshape":  # 0 keeps the input's size, and -1 takes what is left
            return graph.op("Reshape", x, [0 if before[0] == after[0] else -1, *after[1:]], out=out)
        if np.mod(after, before).any() or "axes" in attributes(node):
            return False
        scales = np.divide(after, before).astype(np.float32)
        return graph.op("Resize", x, "", scales, out=out, **attributes(node))

    return replace(network.rewritten(rule), shape=(-1, *network.shape[1:]))


def with_plain_moves(network: Network) -> Network:
    """A Split or Slice of channels is spelt as Darknet's routes are, and idle Casts go.

    A file that was FP16 in part has casts that are now from FP32 to FP32.
    """
    source = shapes_of(replace(network, shape=(max(1, network.shape[0]), *network.shape[1:])))
    graph, same = network.writer(), dict[str, str]()
    in_bodies = {name for node in network.nodes for name in [*inputs_of(node)][len(node.input) :]}
    for original in network.nodes:
        node = deepcopy(original)
        node.input[:] = [same.get(name, name) for name in node.input]
        shapes = [source.shape(name) for name in node.output]
        is_map = all(len(shape) == 4 and shape[1] > 0 for shape in shapes)
        is_idle = node.op_type == "Cast" and (
            source.element_type(original.input[0]) == attributes(node)["to"] == TensorProto.FLOAT
        )
        if is_idle and node.output[0] not in (*network.outputs, *in_bodies):
            same[node.output[0]] = node.input[0]
        elif node.op_type == "Split" and is_map and attributes(node).get("axis") == 1:
            end = 0
            for name, shape in zip(node.output, shapes, strict=True):
                graph.slice(node.input[0], 1, end, end := end + shape[1])
                graph.rename_last(name)
        elif node.op_type == "Slice" and is_map and (span := sliced_channels(node, source)):
            start = span.indices(source.shape(original.input[0])[1])[0]
            graph.slice(node.input[0], 1, start, start + shapes[0][1])
            graph.rename_last(node.output[0])
        else:
            graph.nodes.append(node)
    return network.remade(graph.nodes, graph, network.outputs)


def with_plain_windows(network: Network) -> Network:
    """`auto_pad` becomes numbers, and pytorch-YOLOv4's upsampling by Expand becomes a Resize."""
    source = shapes_of(replace(network, shape=(max(1, network.shape[0]), *network.shape[1:])))

    def rule(node: NodeProto, graph: Writer) -> object:
        given, out, after = attributes(node), node.output[0], source.shape(node.output[0])
        if len(after) != 4 or min(after) < 1:
            return False
        if "auto_pad" in given and node.op_type in ("Conv", "MaxPool") and len(node.output) == 1:
            window = given.get("kernel_shape") or source.shape(node.input[1])[2:]
            sides = source.shape(node.input[0])[2:]
            if (mode := given.pop("auto_pad")).startswith(b"SAME"):
                strides, dilations = (given.get(key, [1, 1]) for key in ("strides", "dilations"))
                reach = np.subtract(after[2:], 1) * strides + np.subtract(window, 1) * dilations + 1
                total = np.maximum(reach - sides, 0)
                before = (total + (mode == b"SAME_LOWER")) // 2
                given["pads"] = [*before.tolist(), *(total - before).tolist()]
            return graph.op(node.op_type, *node.input, out=out, **given)
        spread = node.op_type == "Reshape" and source.producer(node.input[0], "Expand")
        if not spread or not (first := source.producer(spread.input[0], "Reshape")):
            return False
        x, wide = first.input[0], source.shape(node.input[0])
        if len(wide) != 6 or source.shape(x) != (*wide[:3], wide[4]):
            return False
        batch, channels, rows, down, columns, across = wide
        if source.shape(spread.input[0]) != (batch, channels, rows, 1, columns, 1):
            return False
        is_map = after == (batch, channels, rows * down, columns * across)
        scales = np.array([1, 1, down, across], np.float32)
        return is_map and graph.op("Resize", x, "", scales, out=out, **NEAREST)

    return network.rewritten(rule)


def focus_as_convolution(network: Network) -> Network:
    """YOLOX and early YOLOv5 deal each 2 x 2 pixels out into channels, and convolve those.

    One convolution of twice the size and stride gives the same, with no copies of the picture.
    """
    source = Reader(network.nodes, network.constants)
    height, width = network.shape[2:]

    def places(name: str) -> list[range] | None:
        """Which of the input's indices a tensor holds, along each axis."""
        if name == network.input:
            return [range(size) for size in (1, *network.shape[1:])]
        node = source.producer(name, "Slice")
        values = [network.constants.get(one, ()) for one in node.input[1:]] if node else []
        if not node or len(values) != 4 or not all(map(np.size, values)):
            return None
        if found := places(node.input[0]):
            for start, end, axis, step in zip(*map(np.ravel, values), strict=True):
                found[axis] = found[axis][start:end:step]
        return found

    def rule(node: NodeProto, graph: Writer) -> object:
        joined = node.op_type == "Conv" and source.producer(node.input[0], "Concat")
        if not joined or height % 2 or width % 2 or attributes(joined)["axis"] != 1:
            return False
        kernel, given = source.constant(node.input[1]), attributes(node)
        steps = {*given.get("strides", [1]), *given.get("dilations", [1]), given.get("group", 1)}
        if kernel is None or steps != {1} or given.get("auto_pad", b"NOTSET") != b"NOTSET":
            return False
        filters, _, rows, columns = kernel.shape
        wide = np.zeros((filters, network.shape[1], 2 * rows, 2 * columns), np.float32)
        for index, part in enumerate(map(places, joined.input)):
            if not part or len(part[1]) != wide.shape[1]:
                return False
            top, left = part[2].start, part[3].start
            if max(top, left) > 1 or part[2:] != [range(top, height, 2), range(left, width, 2)]:
                return False
            wide[:, :, top::2, left::2] += np.split(kernel, len(joined.input), axis=1)[index]
        pads = [2 * pad for pad in given.get("pads", [0] * 4)]
        window = {"kernel_shape": list(wide.shape[2:]), "strides": [2, 2], "pads": pads}
        return graph.op("Conv", network.input, wide, *node.input[2:], out=node.output[0], **window)

    return network.rewritten(rule)
