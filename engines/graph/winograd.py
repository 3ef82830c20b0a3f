"""Winograd's F(4 x 4, 3 x 3) in standard ONNX, for the CPU.

It takes a quarter of a 3 x 3 convolution's multiplications, and ONNX Runtime has no such kernel.
"""

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Writer, attributes

from .lowering import shapes_of
from .network import Network

TILE, PATCH = 4, 6
# With fewer channels or cells the transforms cost more than is saved. Weights grow fourfold, so
# the largest kernels would cost too much memory.
MIN_CHANNELS, MIN_CELLS, MAX_WEIGHTS = 128, 100, 512 * 512 * 9

# The transforms along one axis, for the points 0, 1, -1, 2, -2 and infinity.
_POINTS = np.array([0.0, 1, -1, 2, -2])
_OTHERS = [np.delete(_POINTS, i) for i in range(5)]
_SCALES = np.array([np.prod(point - rest) for point, rest in zip(_POINTS, _OTHERS, strict=True)])
INPUT = np.array([[*np.poly(rest)[::-1], 0] for rest in _OTHERS] + [np.poly(_POINTS)[::-1]])
KERNEL = np.vstack([np.vander(_POINTS, 3, increasing=True) / _SCALES[:, None], [0, 0, 1]])
OUTPUT = np.vstack([np.vander(_POINTS, TILE, increasing=True), [0, 0, 0, 1]]).T


def winograd(network: Network) -> Network:
    """For a network that takes one picture at a time."""
    source = shapes_of(network)

    def rule(node: NodeProto, graph: Writer) -> object:
        if node.op_type != "Conv":
            return False
        given, shape = attributes(node), source.shape(node.input[0])
        kernel = source.constant(node.input[1])
        steps = {*given.get("strides", [1]), *given.get("dilations", [1]), given.get("group", 1)}
        if (
            kernel is None
            or kernel.shape[2:] != (3, 3)
            or min(kernel.shape[:2]) < MIN_CHANNELS
            or kernel.size > MAX_WEIGHTS
            or (steps, given.get("pads")) != ({1}, [1] * 4)
            or (len(shape), *shape[:1]) != (4, 1)
            or min(shape) < 0
            or shape[2] * shape[3] < MIN_CELLS
        ):
            return False
        y = _convolve(graph, node.input[0], kernel, *shape[2:])
        y = graph.op("Add", y, node.input[2]) if any(node.input[2:]) else y
        y = graph.op("Transpose", y, perm=[1, 0])
        return graph.op("Reshape", y, [1, -1, *shape[2:]], out=node.output[0])

    return network.rewritten(rule)


def _convolve(graph: Writer, x: str, kernel: np.ndarray, height: int, width: int) -> str:
    """Gives cells x filters."""
    filters, channels = kernel.shape[:2]
    down, across = -(-height // TILE), -(-width // TILE)
    i, j, row, column = np.indices((PATCH, PATCH, down, across))
    row, column = TILE * row + i - 1, TILE * column + j - 1
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    patches = np.where(inside, row * width + column, height * width)  # a last cell of zeros
    row, column = np.indices((height, width))
    cells = ((row % TILE * TILE + column % TILE) * down + row // TILE) * across + column // TILE
    square = [np.kron(m, m).astype(np.float32) for m in (INPUT, KERNEL, OUTPUT)]
    weights = (square[1] @ kernel.transpose(2, 3, 1, 0).reshape(9, -1)).reshape(
        -1, channels, filters
    )

    x = graph.op("Transpose", graph.op("Reshape", x, [channels, -1]), perm=[1, 0])
    x = graph.op("Concat", x, np.zeros((1, channels), np.float32), axis=0)
    x = graph.op("Reshape", graph.op("Gather", x, patches.ravel()), [PATCH**2, -1])
    x = graph.op("Reshape", graph.op("MatMul", square[0], x), [PATCH**2, -1, channels])
    # One product for each place in a patch: ONNX Runtime packs only a plain matrix in advance.
    products = (graph.op("MatMul", graph.op("Gather", x, i), w) for i, w in enumerate(weights))
    x = graph.op("Reshape", graph.op("Concat", *products, axis=0), [PATCH**2, -1])
    x = graph.op("Reshape", graph.op("MatMul", square[2], x), [-1, filters])
    return graph.op("Gather", x, cells.ravel())
