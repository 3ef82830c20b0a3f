"""Rewrites that leave the answers as they are and make TensorRT faster.

On yolov4 at batch 16 on an H100, the chained pools and the channels-last heads together gain 9%,
and the split convolutions 2%.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto, helper

from yoloserve.plugins.graphs import Reader, Writer, attributes

from ..model import Model
from .lowering import shapes_of
from .network import Network
from .outputs import AnchorHeads, Head


def tuned(model: Model, channels_last: bool) -> Model:
    network = split_concat_convolutions(chain_pools(model.network()))
    if not (channels_last and model.output.heads):
        return replace(model, network=lambda: network)
    source, graph = Reader(network.nodes, network.constants), network.writer()
    heads = tuple(_channels_last(head, source, graph) for head in model.output.heads)
    extended = network.extended(graph, [head.output for head in heads])
    return replace(model, network=lambda: extended, output=AnchorHeads(heads))


def chain_pools(network: Network) -> Network:
    """SPP's pools of 9 and 13 are its pool of 5 taken again and again, which is far cheaper."""
    done: dict[str, tuple[str, int]] = {}  # for each input, its latest pool and that one's reach

    def rule(node: NodeProto, graph: Writer) -> object:
        if node.op_type != "MaxPool" or not (reach := _reach(node)):
            return False
        x, covered = done.get(node.input[0], (node.input[0], 0))
        if covered >= reach:  # the last pool was no smaller, so start again from the input
            x, covered = node.input[0], 0
        while step := min(2, reach - covered):
            x = graph.op("MaxPool", x, kernel_shape=[2 * step + 1] * 2, pads=[step] * 4)
            covered += step
        graph.rename_last(node.output[0])
        done[node.input[0]] = (node.output[0], reach)
        return True

    return network.rewritten(rule)


def _reach(pool: NodeProto) -> int:
    """How far a square, centred pool of stride 1 looks to each side. 0 for any other pool."""
    given = attributes(pool)
    reach = given["kernel_shape"][0] // 2
    centred = given["kernel_shape"] == [2 * reach + 1] * 2 and given.get("pads") == [reach] * 4
    dense = {*given.get("strides", [1]), *given.get("dilations", [1])} == {1}
    return reach if centred and dense and len(pool.output) == 1 else 0


def split_concat_convolutions(network: Network) -> Network:
    """A 1 x 1 convolution of two joined maps is the sum of one on each, which saves the copy."""
    source = shapes_of(network)
    readers = Counter(name for node in network.nodes for name in node.input)

    def rule(node: NodeProto, graph: Writer) -> object:
        joined = node.op_type == "Conv" and source.producer(node.input[0], "Concat")
        if not joined or len(joined.input) != 2 or readers[node.input[0]] > 1:
            return False
        kernel, shape = source.constant(node.input[1]), source.shape(joined.input[0])
        given = attributes(node)
        if (
            kernel is None
            or kernel.shape[2:] != (1, 1)
            or given.get("group", 1) != 1
            or attributes(joined)["axis"] != 1
            or len(shape) != 4
            or shape[1] < 0
        ):
            return False
        split, bias = shape[1], node.input[2:]  # the bias is optional, and is added once
        second = graph.op("Conv", joined.input[1], kernel[:, split:], **given)
        first = graph.op("Conv", joined.input[0], kernel[:, :split], *bias, **given)
        return graph.op("Add", first, second, out=node.output[0])

    return network.rewritten(rule)


def keep_convolutions(graph: GraphProto) -> None:
    """Stop TensorRT-RTX from making matrix products of 1 x 1 convolutions, with copies round them.

    It leaves a dilated one alone, and a kernel of one cell has nothing to dilate.
    """
    for node in graph.node:
        given = attributes(node) if node.op_type == "Conv" else {}
        if given.get("kernel_shape") == [1, 1]:
            del node.attribute[:]
            given["dilations"] = [2, 2]
            node.attribute.extend(helper.make_attribute(key, value) for key, value in given.items())


def _channels_last(head: Head, source: Reader, graph: Writer) -> Head:
    """Tensor cores write channels last and in eights, so such a head needs no conversion."""
    layer = head.layer.to_channels_last()
    missing = layer.pitch - layer.channels
    # A head from a cfg ends in Conv, perhaps Sigmoid, and Identity.
    identity = source.producer(head.output, "Identity")
    sigmoid = identity and source.producer(identity.input[0], "Sigmoid")
    conv = identity and source.producer((sigmoid or identity).input[0], "Conv")
    if conv and attributes(conv).get("group", 1) == 1:
        # Filters of zeros give the missing channels with no copy.
        kernel_and_bias = [_with_zeros(source.constant(name), missing) for name in conv.input[1:]]
        x = graph.op("Conv", conv.input[0], *kernel_and_bias, **attributes(conv))
        if sigmoid:
            x = graph.op("Sigmoid", x)
    else:
        x = graph.op("Pad", head.output, [0, 0, 0, 0, 0, missing, 0, 0])
    return Head(graph.op("Transpose", x, perm=[0, 2, 3, 1]), layer)


def _with_zeros(parameter: np.ndarray | None, filters: int) -> np.ndarray:
    values = np.asarray(parameter)
    return np.pad(values, [(0, filters)] + [(0, 0)] * (values.ndim - 1))
