"""Darknet's activations in ONNX."""

from collections.abc import Callable

from yoloserve.plugins.graphs import Writer
from yoloserve.plugins.layers.mish import Mish


def _gelu(graph: Writer, x: str) -> str:
    """The usual approximation with tanh, in Darknet's digits."""
    quadratic = graph.op("Mul", graph.op("Mul", x, x), 0.035677)
    inner = graph.op("Mul", x, graph.op("Add", quadratic, 0.797885))
    return graph.op("Mul", graph.op("Mul", x, 0.5), graph.op("Add", graph.op("Tanh", inner), 1.0))


def _hard_mish(graph: Writer, x: str) -> str:
    return graph.op("Mul", x, graph.op("HardSigmoid", x, alpha=0.5, beta=1.0))


def _bent(graph: Writer, x: str, low: float, high: float, inside: float, outside: float) -> str:
    """Through the origin, with one slope between `low` and `high` and another beyond them."""
    middle = graph.op("Mul", graph.op("Clip", x, low, high), inside - outside)
    return graph.op("Add", middle, graph.op("Mul", x, outside))


def _plse(graph: Writer, x: str) -> str:
    return graph.op("Add", _bent(graph, x, low=-4.0, high=4.0, inside=0.125, outside=0.01), 0.5)


ACTIVATIONS: dict[str, Callable[[Writer, str], str]] = {
    "linear": lambda graph, x: x,
    "logistic": lambda graph, x: graph.op("Sigmoid", x),
    "leaky": lambda graph, x: graph.op("LeakyRelu", x, alpha=0.1),
    "revleaky": lambda graph, x: graph.op("LeakyRelu", x, alpha=0.1),
    "relie": lambda graph, x: graph.op("LeakyRelu", x, alpha=0.01),
    "relu": lambda graph, x: graph.op("Relu", x),
    "relu6": lambda graph, x: graph.op("Clip", x, 0.0, 6.0),
    "swish": lambda graph, x: graph.op("Mul", x, graph.op("Sigmoid", x)),
    "mish": lambda graph, x: Mish().write(graph, x),
    "hard_mish": _hard_mish,
    "gelu": _gelu,
    "elu": lambda graph, x: graph.op("Elu", x),
    "selu": lambda graph, x: graph.op("Selu", x, alpha=1.6732, gamma=1.0507),
    "tanh": lambda graph, x: graph.op("Tanh", x),
    "loggy": lambda graph, x: graph.op("Tanh", graph.op("Mul", x, 0.5)),
    "hardtan": lambda graph, x: graph.op("Clip", x, -1.0, 1.0),
    "lhtan": lambda graph, x: _bent(graph, x, low=0.0, high=1.0, inside=1.0, outside=0.001),
    "ramp": lambda graph, x: graph.op("Add", graph.op("Relu", x), graph.op("Mul", x, 0.1)),
    "plse": _plse,
}
