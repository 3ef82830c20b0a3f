"""An INT8 network in ONNX Runtime's integer operators, for the CPU.

Given the Q/DQ nodes themselves, it would compute in floating point, as it takes a convolution for
an integer one only if its result is rounded at once. Its kernels want unsigned maps, so here level
0 is the byte 128.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Writer, attributes

from .int8 import STEP, Int8Kernel, leak_of, moved_maps
from .lowering import shapes_of
from .network import Network

CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's own operators
ZERO = np.array(128, np.uint8)


def with_integer_operators(network: Network) -> Network:
    """For a network whose batch is fixed."""
    lowered = network.rewritten(_Lowering(network).rule)
    return replace(lowered, opsets={**network.opsets, CONTRIB: 1})


@dataclass(frozen=True)
class _Ending:
    """The nodes from a convolution to its rounded map, where one kernel can stand for them all."""

    leak: float  # 1 for no activation
    factors: np.ndarray
    output: str  # of the QuantizeLinear


class _Lowering:
    """Every node keeps its floating-point output. Those that nothing reads are dropped."""

    def __init__(self, network: Network) -> None:
        self._source = shapes_of(network)
        self._outputs = network.outputs
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in network.nodes:
            for name in node.input:
                self._readers[name].append(node)
        self._bytes: dict[str, str] = {}  # for each tensor of rounded values, its unsigned form

    def rule(self, node: NodeProto, graph: Writer) -> bool:
        output, moved = node.output[0], moved_maps(node, self._source)
        if node.op_type == "Conv":
            return self._convolution(node, graph)
        if node.op_type == "QuantizeLinear":
            if output not in self._bytes:
                known = self._bytes.get(node.input[0])
                self._bytes[output] = known or graph.op("QuantizeLinear", node.input[0], STEP, ZERO)
            return True
        if node.op_type == "DequantizeLinear" and node.input[0] in self._bytes:
            self._bytes[output] = self._bytes[node.input[0]]
        elif moved and all(name in self._bytes for name in moved):
            inputs = [*(self._bytes[name] for name in moved), *node.input[len(moved) :]]
            self._bytes[output] = graph.op(node.op_type, *inputs, **attributes(node))
        else:
            return False
        graph.op("DequantizeLinear", self._bytes[output], STEP, ZERO, out=output)
        return True

    def _convolution(self, node: NodeProto, graph: Writer) -> bool:
        kernel, given = Int8Kernel.of(node, self._source), attributes(node)
        if kernel is None:
            return False
        if ending := self._ending(node):
            self._bytes[ending.output] = self._to_bytes(node, kernel, ending, graph)
        if given.get("group", 1) == 1 and given.get("auto_pad", b"NOTSET") == b"NOTSET":
            self._to_floats(node, kernel, graph)
        else:
            graph.op("Conv", node.input[0], kernel.values(), node.input[2], **given)
        graph.rename_last(node.output[0])
        return True

    def _ending(self, convolution: NodeProto) -> _Ending | None:
        scaling = self._only_reader(convolution)
        if not (scaling and scaling.op_type == "Mul"):
            return None
        node, leak = self._only_reader(scaling), 1.0
        if node and (slope := leak_of(node)) is not None:
            node, leak = self._only_reader(node), slope
        if not (node and node.op_type == "QuantizeLinear"):
            return None
        factors = np.asarray(self._source.constant(scaling.input[1])).ravel()
        return _Ending(leak, factors, node.output[0])

    def _only_reader(self, node: NodeProto) -> NodeProto | None:
        readers = self._readers[node.output[0]]
        return readers[0] if len(readers) == 1 and node.output[0] not in self._outputs else None

    def _to_bytes(self, node: NodeProto, kernel: Int8Kernel, ending: _Ending, graph: Writer) -> str:
        """It rounds before the activation as well as after."""
        bias = np.asarray(self._source.constant(node.input[2]), np.float64)
        # The bias is added to the integer sums. A filter of tiny weights would overflow it.
        scales = np.maximum(kernel.scales, np.abs(bias) / STEP / 2**30)
        levels = np.rint(kernel.levels * (kernel.scales / scales)[:, None, None, None])
        y = graph.op(
            "QLinearConv",
            *(self._bytes[node.input[0]], STEP, ZERO),
            levels.astype(np.int8),
            (scales * ending.factors).astype(np.float32),
            np.zeros(len(bias), np.int8),
            *(STEP, ZERO),
            np.rint(bias / STEP / scales).astype(np.int32),
            **attributes(node),
        )
        if ending.leak == 1:
            return y
        alpha = float(ending.leak)
        return graph.op("QLinearLeakyRelu", y, STEP, ZERO, STEP, ZERO, alpha=alpha, domain=CONTRIB)

    def _to_floats(self, node: NodeProto, kernel: Int8Kernel, graph: Writer) -> str:
        """As a product of matrices, which alone has a fast kernel with a floating-point result."""
        batch, channels, height, width = self._source.shape(node.input[0])
        _, filters, *size = self._source.shape(node.output[0])
        x = graph.op("Transpose", self._bytes[node.input[0]], perm=[0, 2, 3, 1])
        cells = _window_cells(attributes(node), kernel.levels.shape[2:], (height, width), size)
        if not np.array_equal(cells.ravel(), np.arange(height * width)):
            padding = np.full((batch, 1, channels), ZERO)
            x = graph.op("Concat", graph.op("Reshape", x, [batch, -1, channels]), padding, axis=1)
            x = graph.op("Gather", x, cells.ravel(), axis=1)
        y = graph.op(
            "MatMulIntegerToFloat",
            graph.op("Reshape", x, [batch, *size, -1]),
            kernel.levels.transpose(2, 3, 1, 0).reshape(-1, filters),
            *(STEP, kernel.scales, ZERO, np.zeros((), np.int8)),
            node.input[2],
            domain=CONTRIB,
        )
        return graph.op("Transpose", y, perm=[0, 3, 1, 2])


def _window_cells(
    given: dict, window: tuple[int, ...], source: tuple[int, int], output: list[int]
) -> np.ndarray:
    """For each output pixel and cell of its window, an input pixel, or one more for padding."""
    (stride_y, stride_x), (height, width) = given.get("strides", (1, 1)), source
    (dilation_y, dilation_x), (top, left, *_) = (
        given.get("dilations", (1, 1)),
        given.get("pads", (0, 0)),
    )
    y, x, down, across = np.indices((*output, *window))
    row, column = y * stride_y + down * dilation_y - top, x * stride_x + across * dilation_x - left
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return np.where(inside, row * width + column, height * width)
