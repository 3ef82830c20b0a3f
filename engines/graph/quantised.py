"""Files that another tool has quantised, as the floating-point graphs that they were made from.

No GPU backend runs their kinds of INT8: TensorRT takes only symmetric scales that are known
beforehand. So the weights keep their rounding, and the feature maps are no longer rounded.
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import attributes

from .network import Network

# ONNX Runtime's operators on whole numbers, each with the places of its quantised inputs and of
# its result's scale. A scale and a zero point follow each of those inputs.
ON_INTEGERS = {
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"], ((0, 3), 6)),
    **dict.fromkeys(["QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"], ((0,), 3)),
    **dict.fromkeys(["QLinearAveragePool", "QLinearGlobalAveragePool"], ((0,), 3)),
}
QUANTISING = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}


def is_quantised(network: Network) -> bool:
    return any(node.op_type in QUANTISING for node in network.nodes)


def dequantised(network: Network) -> tuple[Network, dict[str, float]]:
    """With the step to which the file rounds each tensor, where that is known beforehand."""
    rewrite = _Rewrite(network)
    for node in network.nodes:
        rewrite.add(deepcopy(node))
    graph = rewrite.graph
    return replace(network, constants={}).remade(graph.nodes, graph, network.outputs), rewrite.steps


class _Rewrite:
    """Each tensor of whole numbers comes to hold the values that those stood for."""

    def __init__(self, network: Network) -> None:
        self.graph = network.writer()
        self.graph.constants.update(network.constants)
        self.steps: dict[str, float] = {}
        self._constants = self.graph.constants
        self._outputs = network.outputs
        self._same: dict[str, str] = {}
        self._kinds: dict[str, str] = {}  # of the node that made each tensor

    def add(self, node: NodeProto) -> None:
        node.input[:] = [self._same.get(name, name) for name in node.input]
        inputs, out, given = list(node.input), node.output[0], attributes(node)
        self._kinds[out] = kind = node.op_type
        if kind == "QuantizeLinear" and inputs[0] in self._constants:
            self._constants[out] = self._constants[inputs[0]]  # weights that are stored as floats
        elif kind == "QuantizeLinear":
            self._rounded(inputs[0], inputs[1:], out)
        elif kind == "DequantizeLinear":
            self._alias(out, self._values(inputs, given.get("axis", 1)))
        elif kind == "DynamicQuantizeLinear":
            self._alias(out, inputs[0])
            self._constants[node.output[1]] = np.ones((), np.float32)
        elif kind in ("ConvInteger", "MatMulInteger"):  # later nodes apply the scales
            axis, zero = 0 if kind == "ConvInteger" else -1, inputs[3:]
            weights = self._values([inputs[1], self.graph.operand(1.0), *zero], axis)
            self.graph.op(kind.removesuffix("Integer"), inputs[0], weights, out=out, **given)
        elif kind == "Cast" and self._kinds.get(inputs[0], "").endswith("Integer"):
            self._alias(out, inputs[0])
        elif kind == "Mul" and all(name in self._constants for name in inputs):
            self._constants[out] = np.asarray(
                np.multiply(*map(self._constants.__getitem__, inputs))
            )
        elif kind == "QLinearConcat":
            parts = [self._values(inputs[at : at + 3]) for at in range(2, len(inputs), 3)]
            self._rounded(self.graph.op("Concat", *parts, **given), inputs[:2], out)
        elif kind in ON_INTEGERS:
            self._on_integers(node)
        else:
            self.graph.nodes.append(node)

    def _on_integers(self, node: NodeProto) -> None:
        inputs, kind = list(node.input), node.op_type.removeprefix("QLinear")
        places, result = ON_INTEGERS[node.op_type]
        axis = 0 if kind == "Conv" else -1
        operands = [self._values(inputs[at : at + 3], axis) for at in places]
        if kind == "Conv" and any(bias := inputs[8:]):
            scale = self._constants[inputs[1]] * self._constants[inputs[4]]
            operands.append(self._values([bias[0], self.graph.operand(np.asarray(scale))], 0))
        given = {k: v for k, v in attributes(node).items() if k not in ("opset", "channels_last")}
        self._kinds[y := self.graph.op(kind, *operands, **given)] = kind
        self._rounded(y, inputs[result : result + 2], node.output[0])

    def _rounded(self, x: str, scale_and_zero: list[str], out: str) -> None:
        """Quantisers drop a ReLU if the range behind it starts at 0, as that does the same."""
        scale, *zero = (self._constants[name] for name in scale_and_zero if name)
        is_from_zero = not zero or (zero[0] == np.iinfo(zero[0].dtype).min).all()
        if is_from_zero and self._kinds.get(x) in ("Conv", "Add", "BatchNormalization"):
            x = self.graph.op("Relu", x)
        self.steps[x] = float(scale.max())
        self._alias(out, x)

    def _values(self, operands: list[str], axis: int = 1) -> str:
        """Of a tensor with its scale, and perhaps its zero point."""
        name, scale, zero, *_ = *operands, ""
        levels = self._constants.get(name)
        if levels is None or levels.dtype.kind == "f":
            return name

        def along_axis(value: np.ndarray) -> np.ndarray:
            if value.size == 1:
                return value.reshape(())
            return value.reshape(-1, *[1] * (levels.ndim - 1 - axis % levels.ndim))

        steps = levels.astype(np.float32) - (along_axis(self._constants[zero]) if zero else 0)
        values = steps * along_axis(self._constants[scale])
        return self.graph.operand(np.asarray(values, np.float32))

    def _alias(self, name: str, source: str) -> None:
        if name in self._outputs:
            self.graph.op("Identity", source, out=name)
        else:
            self._same[name] = source
