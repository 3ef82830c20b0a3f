"""Darknet's activations in ONNX."""

from collections.abc import Callable

from yoloserve.plugins.graphs import Writer
from yoloserve.plugins.layers.mish import Mish


def _gelu(g: Writer, x: str) -> str:
    inner = g.op("Mul", x, g.op("Add", g.op("Mul", g.op("Mul", x, x), 0.035677), 0.797885))
    return g.op("Mul", g.op("Mul", x, 0.5), g.op("Add", g.op("Tanh", inner), 1.0))


def _hard_mish(g: Writer, x: str) -> str:
    return g.op("Mul", x, g.op("HardSigmoid", x, alpha=0.5, beta=1.0))


def _bent(g: Writer, x: str, low: float, high: float, inside: float, outside: float) -> str:
    """Through the origin, with one slope between `low` and `high` and another beyond them."""
    middle = g.op("Mul", g.op("Clip", x, low, high), inside - outside)
    return g.op("Add", middle, g.op("Mul", x, outside))


ACTIVATIONS: dict[str, Callable[[Writer, str], str]] = {
    "linear": lambda g, x: x,
    "logistic": lambda g, x: g.op("Sigmoid", x),
    "leaky": lambda g, x: g.op("LeakyRelu", x, alpha=0.1),
    "revleaky": lambda g, x: g.op("LeakyRelu", x, alpha=0.1),
    "relie": lambda g, x: g.op("LeakyRelu", x, alpha=0.01),
    "relu": lambda g, x: g.op("Relu", x),
    "relu6": lambda g, x: g.op("Clip", x, 0.0, 6.0),
    "swish": lambda g, x: g.op("Mul", x, g.op("Sigmoid", x)),
    "mish": lambda g, x: Mish().write(g, x),
    "hard_mish": _hard_mish,
    "gelu": _gelu,
    "elu": lambda g, x: g.op("Elu", x),
    "selu": lambda g, x: g.op("Selu", x, alpha=1.6732, gamma=1.0507),
    "tanh": lambda g, x: g.op("Tanh", x),
    "loggy": lambda g, x: g.op("Tanh", g.op("Mul", x, 0.5)),
    "hardtan": lambda g, x: g.op("Clip", x, -1.0, 1.0),
    "lhtan": lambda g, x: _bent(g, x, 0.0, 1.0, 1.0, 0.001),
    "ramp": lambda g, x: g.op("Add", g.op("Relu", x), g.op("Mul", x, 0.1)),
    "plse": lambda g, x: g.op("Add", _bent(g, x, -4.0, 4.0, 0.125, 0.01), 0.5),
}
