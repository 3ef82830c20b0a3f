"""An INT8 network in ONNX Runtime's integer operators, for the CPU.

Given the Q/DQ nodes themselves, it would compute in floating point, as it takes a convolution for
an integer one only if its result is rounded at once. Its kernels want unsigned maps, so here level
0 is the byte 128.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Operand, Writer, attributes

from .int8 import STEP, Int8Kernel, leak_of, moved_maps
from .lowering import shapes_of
from .network import Network

CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's own operators
ZERO = np.array(128, np.uint8)
CHANNELS_LAST, CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
STRIP_BYTES = 1 << 20  # of windows and floats, to stay in a core's own cache


def with_integer_operators(network: Network, unsigned_weights: bool) -> Network:
    """For a network whose batch is fixed.

    Signed weights are faster, but on some CPUs their kernels overflow. ONNX Runtime can make them
    unsigned by itself, but fails on weights that several nodes read, as a layer's strips do.
    """
    lowered = network.rewritten(_Lowering(network, unsigned_weights).rule)
    return replace(lowered, opsets={**network.opsets, CONTRIB: 1})


@dataclass(frozen=True)
class _Ending:
    """The nodes from a convolution to its rounded map, where nothing else reads any of them."""

    leak: float  # 1 for no activation
    factors: np.ndarray
    may_round_early: bool  # the factors come before the activation
    output: str  # of the QuantizeLinear


class _Lowering:
    """Every node keeps its floating-point output. Those that nothing reads are dropped."""

    def __init__(self, network: Network, unsigned_weights: bool) -> None:
        self._weight_zero = ZERO if unsigned_weights else np.array(0, np.int8)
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
            self._bytes[output] = _move(node, inputs, graph)
        else:
            return False
        graph.op("DequantizeLinear", self._bytes[output], STEP, ZERO, out=output)
        return True

    def _convolution(self, node: NodeProto, graph: Writer) -> bool:
        kernel, given = Int8Kernel.of(node, self._source), attributes(node)
        if kernel is None:
            return False
        is_product = given.get("group", 1) == 1 and given.get("auto_pad", b"NOTSET") == b"NOTSET"
        ending = self._ending(node)
        if ending and ending.may_round_early:
            self._bytes[ending.output] = self._round_early(node, kernel, ending, graph)
        elif ending and is_product:
            self._bytes[ending.output] = self._round_late(node, kernel, ending, graph)
        if is_product:
            self._to_floats(node, kernel, graph)
        else:
            graph.op("Conv", node.input[0], kernel.values(), node.input[2], **given)
        graph.rename_last(node.output[0])
        return True

    def _ending(self, convolution: NodeProto) -> _Ending | None:
        nodes: list[NodeProto] = []
        while node := self._only_reader(nodes[-1] if nodes else convolution):
            if node.op_type == "QuantizeLinear":
                break
            nodes.append(node)
        else:
            return None
        match [step.op_type for step in nodes]:
            case ["Mul"]:
                scaling, leak = nodes[0], 1.0
            case ["Mul", _] if (slope := leak_of(nodes[1])) is not None:
                scaling, leak = nodes[0], slope
            case [_, "Mul"] if (slope := leak_of(nodes[0])) is not None:
                scaling, leak = nodes[1], slope
            case _:
                return None
        factors = np.asarray(self._source.constant(scaling.input[1])).ravel()
        return _Ending(leak, factors, may_round_early=scaling is nodes[0], output=node.output[0])

    def _only_reader(self, node: NodeProto) -> NodeProto | None:
        readers = self._readers[node.output[0]]
        return readers[0] if len(readers) == 1 and node.output[0] not in self._outputs else None

    def _round_early(
        self, node: NodeProto, kernel: Int8Kernel, ending: _Ending, graph: Writer
    ) -> str:
        """The fastest way. It rounds before the activation as well as after."""
        bias = np.asarray(self._source.constant(node.input[2]), np.float64)
        # The bias is added to the integer sums. A filter of tiny weights would overflow it.
        scales = np.maximum(kernel.scales, np.abs(bias) / STEP / 2**30)
        levels = np.rint(kernel.levels * (kernel.scales / scales)[:, None, None, None])
        y = graph.op(
            "QLinearConv",
            *(self._bytes[node.input[0]], STEP, ZERO),
            self._weight_bytes(levels),
            (scales * ending.factors).astype(np.float32),
            self._weight_bytes(np.zeros(len(bias))),
            *(STEP, ZERO),
            np.rint(bias / STEP / scales).astype(np.int32),
            **attributes(node),
        )
        if ending.leak == 1:
            return y
        alpha = float(ending.leak)
        return graph.op("QLinearLeakyRelu", y, STEP, ZERO, STEP, ZERO, alpha=alpha, domain=CONTRIB)

    def _round_late(
        self, node: NodeProto, kernel: Int8Kernel, ending: _Ending, graph: Writer
    ) -> str:
        """The activation is in floating point, a strip of rows at a time."""
        filters, height, width = self._source.shape(node.output[0])[1:]
        size = height * width * (kernel.levels[0].size + 4 * filters)
        scaled = replace(kernel, scales=kernel.scales * ending.factors)
        bias = self._source.constant(node.input[2]) * ending.factors
        operands = self._product_operands(scaled, bias, graph)
        strips = []
        for windows in self._windows(node, kernel, graph, math.ceil(size / STRIP_BYTES)):
            y = graph.op("MatMulIntegerToFloat", windows, *operands, domain=CONTRIB)
            y = graph.op("LeakyRelu", y, alpha=float(ending.leak))
            strips.append(graph.op("QuantizeLinear", y, STEP, ZERO))
        return graph.op("Transpose", graph.op("Concat", *strips, axis=1), perm=CHANNELS_FIRST)

    def _to_floats(self, node: NodeProto, kernel: Int8Kernel, graph: Writer) -> str:
        """As a product of matrices, which alone has a fast kernel with a floating-point result."""
        (windows,) = self._windows(node, kernel, graph, strips=1)
        operands = self._product_operands(kernel, node.input[2], graph)
        y = graph.op("MatMulIntegerToFloat", windows, *operands, domain=CONTRIB)
        return graph.op("Transpose", y, perm=CHANNELS_FIRST)

    def _windows(
        self, node: NodeProto, kernel: Int8Kernel, graph: Writer, strips: int
    ) -> Iterator[str]:
        """For each strip of the output: batch x rows x columns x the bytes that a pixel reads."""
        batch, channels, height, width = self._source.shape(node.input[0])
        rows, columns = self._source.shape(node.output[0])[2:]
        x = graph.op("Transpose", self._bytes[node.input[0]], perm=CHANNELS_LAST)
        window = kernel.levels.shape[2:]
        cells = _window_cells(attributes(node), window, (height, width), (rows, columns))
        is_pointwise = np.array_equal(cells, np.arange(height * width).reshape(height, width, 1, 1))
        padding = np.full((batch, 1, channels), ZERO)
        pixels = graph.op("Concat", graph.op("Reshape", x, [batch, -1, channels]), padding, axis=1)
        for strip in np.array_split(np.arange(rows), min(strips, rows)):
            if is_pointwise:
                yield graph.slice(x, 1, int(strip[0]), int(strip[-1]) + 1) if strips > 1 else x
            else:
                gathered = graph.op("Gather", pixels, cells[strip].ravel(), axis=1)
                yield graph.op("Reshape", gathered, [batch, len(strip), columns, -1])

    def _product_operands(self, kernel: Int8Kernel, bias: Operand, graph: Writer) -> list[str]:
        """Those of a MatMulIntegerToFloat, but for the first."""
        levels = kernel.levels.transpose(2, 3, 1, 0).reshape(-1, len(kernel.levels))
        matrix = self._weight_bytes(levels)
        values: list[Operand] = [matrix, STEP, kernel.scales, ZERO, self._weight_zero, bias]
        return [graph.operand(value) for value in values]

    def _weight_bytes(self, levels: np.ndarray) -> np.ndarray:
        return (levels.astype(np.int16) + self._weight_zero).astype(self._weight_zero.dtype)


def _move(node: NodeProto, inputs: list[str], graph: Writer) -> str:
    given = attributes(node)
    if node.op_type != "MaxPool":
        return graph.op(node.op_type, *inputs, **given)
    # The standard operator has only a scalar kernel for bytes.
    given.pop("storage_order", None)
    x = graph.op("Transpose", inputs[0], perm=CHANNELS_LAST)
    y = graph.op("NhwcMaxPool", x, domain=CONTRIB, **given)
    return graph.op("Transpose", y, perm=CHANNELS_FIRST)


def _window_cells(
    given: dict, window: tuple[int, ...], source: tuple[int, int], output: tuple[int, int]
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
