"""Writes a convolution again with its filters or its channels in another order."""

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Operand, Reader, Writer, attributes

from ....graph.int8 import Int8Kernel

NONE = -1  # in place of a filter's or a channel's number, for one of zeros


def can_reorder(node: NodeProto, source: Reader) -> bool:
    """Whether it is a convolution of all channels, with fixed weights."""
    if node.op_type != "Conv" or attributes(node).get("group", 1) != 1:
        return False
    fixed = node.input[2:] if Int8Kernel.of(node, source) else node.input[1:]
    return all(source.constant(name) is not None for name in fixed)


def write_reordered(
    graph: Writer,
    node: NodeProto,
    source: Reader,
    x: str = "",
    filters: np.ndarray | None = None,
    channels: np.ndarray | None = None,
) -> str:
    """`x` is the new input, which holds those `channels` of the old one."""
    int8 = Int8Kernel.of(node, source)
    values = int8.levels if int8 else np.asarray(source.constant(node.input[1]))
    values = _taken(_taken(values, filters), channels, axis=1)
    kernel: Operand = values
    if int8:
        kernel = Int8Kernel(values, _taken(int8.scales, filters)).write(graph)
    bias = [_taken(np.asarray(source.constant(name)), filters) for name in node.input[2:]]
    return graph.op("Conv", x or node.input[0], kernel, *bias, **attributes(node))


def _taken(array: np.ndarray, order: np.ndarray | None, axis: int = 0) -> np.ndarray:
    if order is None:
        return array
    zeros = np.zeros_like(array.take([0], axis))  # they come last, which is where NONE points
    return np.concatenate([array, zeros], axis).take(order, axis)
