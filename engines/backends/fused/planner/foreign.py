"""Gives another tool's graph the form in which a cfg's layers fuse well, with the same answers."""

from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Reader, Writer, attributes

from ....graph.int8 import sliced_channels
from ....graph.network import Network
from .operators import ATTENTION, POOLS, one_image_shapes
from .reordering import NONE, can_reorder, write_reordered

# How soon a node should follow the one that it reads.
JOINS_A_STEP, JOINS_A_CHAIN, STARTS_A_STEP = range(3)


def tightened(network: Network) -> Network:
    return _in_fusing_order(_with_whole_maps_in_routes(_without_identities(network)))


def _without_identities(network: Network) -> Network:
    nodes, same = [], dict[str, str]()
    for node in map(deepcopy, network.nodes):
        node.input[:] = [same.get(name, name) for name in node.input]
        if node.op_type == "Identity" and node.output[0] not in network.outputs:
            same[node.output[0]] = node.input[0]
        else:
            nodes.append(node)
    return replace(network, nodes=nodes)


def _with_whole_maps_in_routes(network: Network) -> Network:
    """YOLOv8 splits a map in two, and later joins both halves to others for a convolution.

    A half lies in its map already, and would have to be copied. So the route takes the whole map
    instead. Where it held only one half, the convolution gets weights of zero for the other.
    """
    source = one_image_shapes(network)
    readers = Counter(name for node in network.nodes for name in node.input)

    def whole(name: str) -> tuple[str, slice]:
        node = source.producer(name, "Slice")
        span = sliced_channels(node, source) if node else None
        return (node.input[0], span) if node and span else (name, slice(None))

    def rule(node: NodeProto, graph: Writer) -> object:
        route = can_reorder(node, source) and source.producer(node.input[0], "Concat")
        if not route or attributes(route)["axis"] != 1 or readers[node.input[0]] > 1:
            return False
        parts = [whole(name) for name in route.input]
        shapes = {name: source.shape(name) for name, _ in parts}
        if list(shapes) == list(route.input) or min(min(one or [0]) for one in shapes.values()) < 1:
            return False
        channels, end = {name: np.full(shape[1], NONE) for name, shape in shapes.items()}, 0
        for name, span in parts:
            taken = channels[name][span]
            if (taken != NONE).any():  # the route has these channels twice
                return False
            taken[:] = range(end, end := end + len(taken))
        x = graph.op("Concat", *channels, axis=1)
        write_reordered(graph, node, source, x, channels=np.concatenate([*channels.values()]))
        graph.rename_last(node.output[0])
        return True

    return network.rewritten(rule)


def _in_fusing_order(network: Network) -> Network:
    """A node can join only the step just before it, but exporters interleave a graph's branches.

    So this follows each branch while it can. A sum's newer term comes first, as in a [shortcut].
    """
    source = Reader(network.nodes, network.constants)
    made = {name for node in network.nodes for name in node.output}
    awaited = [made.intersection(node.input) for node in network.nodes]
    readers = defaultdict[str, list[int]](list)
    for index, names in enumerate(awaited):
        for name in names:
            readers[name].append(index)
    urgency = [_urgency(node, source) for node in network.nodes]
    ready = [index for index, names in enumerate(awaited) if not names]
    nodes, newest_step = list[NodeProto](), defaultdict[str, int](int)
    while ready:
        ready.remove(index := min(ready, key=urgency.__getitem__))
        nodes.append(node := deepcopy(network.nodes[index]))
        if node.op_type == "Add":
            node.input[:] = sorted(node.input, key=newest_step.__getitem__, reverse=True)
        joins = urgency[index] == JOINS_A_STEP
        for name in node.output:
            newest_step[name] = max(newest_step[x] for x in node.input) if joins else len(nodes)
            for reader in readers[name]:
                awaited[reader].remove(name)
            ready[:0] = [reader for reader in readers[name] if not awaited[reader]]
    return replace(network, nodes=nodes)


def _urgency(node: NodeProto, source: Reader) -> int:
    if node.op_type != "Conv":
        return STARTS_A_STEP if node.op_type in {*POOLS, "Resize", ATTENTION} else JOINS_A_STEP
    int8 = source.producer(node.input[1], "DequantizeLinear")
    is_pointwise = source.shape(int8.input[0] if int8 else node.input[1])[2:] == (1, 1)
    return JOINS_A_CHAIN if is_pointwise else STARTS_A_STEP
