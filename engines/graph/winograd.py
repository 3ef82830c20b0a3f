"""Winograd's F(4 x 4, 3 x 3) in standard ONNX, for the CPU.

It takes a quarter of a 3 x 3 convolution's multiplications, and ONNX Runtime has no such kernel.
That saves a sixth of yolov4-tiny's time, for weights that take four times the memory.
"""

import math

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Writer, attributes

from .lowering import shapes_of
from .network import Network

TILE, PATCH = 4, 6
# With fewer channels or cells the transforms cost more than is saved. Weights grow fourfold, so
# the largest kernels would cost too much memory.
MIN_CHANNELS, MIN_CELLS, MAX_WEIGHTS = 128, 100, 512 * 512 * 9
# Each session packs a copy of a product's right operand, and reads the left one where it lies.
# The right is a little faster, so only kernels this large go on the left, to be shared.
SHARED_WEIGHTS = 384 * 256 * 9


def _transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices that transform a flattened patch, kernel and tile of products.

    They are those of Toom-Cook for the points 0, 1, -1, 2, -2 and infinity, along both axes.
    """
    points = np.array([0.0, 1, -1, 2, -2])
    others = [np.delete(points, index) for index in range(len(points))]
    scales = np.array([np.prod(point - rest) for point, rest in zip(points, others, strict=True)])
    patch = np.array([[*np.poly(rest)[::-1], 0] for rest in others] + [np.poly(points)[::-1]])
    kernel = np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], [0, 0, 1]])
    tile = np.vstack([np.vander(points, TILE, increasing=True), [0, 0, 0, 1]]).T

    def on_both_axes(matrix: np.ndarray) -> np.ndarray:
        return np.kron(matrix, matrix).astype(np.float32)

    return on_both_axes(patch), on_both_axes(kernel), on_both_axes(tile)


INPUT_TRANSFORM, KERNEL_TRANSFORM, OUTPUT_TRANSFORM = _transforms()


def winograd(network: Network) -> Network:
    """For a network that takes one picture at a time."""
    source = shapes_of(network)

    def rule(node: NodeProto, graph: Writer) -> object:
        if node.op_type != "Conv":
            return False
        kernel, shape = source.constant(node.input[1]), source.shape(node.input[0])
        if kernel is None or not _pays(node, kernel, shape):
            return False
        height, width = shape[2:]
        y = _convolve(graph, node.input[0], kernel, height, width)
        if any(node.input[2:]):  # it has a bias
            y = graph.op("Add", y, node.input[2])
        y = graph.op("Transpose", y, perm=[1, 0])
        return graph.op("Reshape", y, [1, -1, height, width], out=node.output[0])

    return network.rewritten(rule)


def shareable_weights(network: Network) -> dict[str, np.ndarray]:
    """The large weights that ONNX Runtime multiplies by as they are, with no packing."""
    left_operands = {node.input[0] for node in network.nodes if node.op_type == "MatMul"}
    return {
        name: value
        for name, value in network.constants.items()
        if name in left_operands and value.size >= SHARED_WEIGHTS and value.dtype == np.float32
    }


def _pays(conv: NodeProto, kernel: np.ndarray, input_shape: tuple[int, ...]) -> bool:
    given = attributes(conv)
    steps = {*given.get("strides", [1]), *given.get("dilations", [1]), given.get("group", 1)}
    is_plain = kernel.shape[2:] == (3, 3) and steps == {1} and given.get("pads") == [1] * 4
    is_one_picture = len(input_shape) == 4 and input_shape[0] == 1 and min(input_shape) > 0
    return (
        is_plain
        and is_one_picture
        and min(kernel.shape[:2]) >= MIN_CHANNELS
        and kernel.size <= MAX_WEIGHTS
        and input_shape[2] * input_shape[3] >= MIN_CELLS
    )


def _convolve(graph: Writer, x: str, kernel: np.ndarray, height: int, width: int) -> str:
    """Gives cells x filters. The map is cut into tiles, and each tile is made from a patch."""
    filters, channels = kernel.shape[:2]
    x = graph.op("Transpose", graph.op("Reshape", x, [channels, -1]), perm=[1, 0])
    x = graph.op("Concat", x, np.zeros((1, channels), np.float32), axis=0)  # a cell for padding
    x = graph.op("Reshape", graph.op("Gather", x, _patch_cells(height, width)), [PATCH**2, -1])
    x = graph.op("Reshape", graph.op("MatMul", INPUT_TRANSFORM, x), [PATCH**2, -1, channels])
    multiply = _with_shared_weights if kernel.size >= SHARED_WEIGHTS else _with_packed_weights
    y = graph.op("Reshape", multiply(graph, x, kernel), [-1, filters])
    return graph.op("Gather", y, _tile_cells(height, width))


def _with_packed_weights(graph: Writer, patches: str, kernel: np.ndarray) -> str:
    """From places in a patch x tiles x channels, to places in a tile x tiles x filters."""
    filters, channels = kernel.shape[:2]
    weights = KERNEL_TRANSFORM @ kernel.transpose(2, 3, 1, 0).reshape(9, -1)
    # One product for each place in a patch: ONNX Runtime packs only a plain matrix in advance.
    products = [
        graph.op("MatMul", graph.op("Gather", patches, place), matrix)
        for place, matrix in enumerate(weights.reshape(-1, channels, filters))
    ]
    y = graph.op("Reshape", graph.op("Concat", *products, axis=0), [PATCH**2, -1])
    return graph.op("MatMul", OUTPUT_TRANSFORM, y)


def _with_shared_weights(graph: Writer, patches: str, kernel: np.ndarray) -> str:
    """The same as `_with_packed_weights`, transposed, so that the weights are on the left."""
    filters, channels = kernel.shape[:2]
    weights = KERNEL_TRANSFORM @ kernel.transpose(2, 3, 0, 1).reshape(9, -1)
    patches = graph.op("Transpose", patches, perm=[0, 2, 1])
    y = graph.op("MatMul", weights.reshape(-1, filters, channels), patches)
    y = graph.op("MatMul", OUTPUT_TRANSFORM, graph.op("Reshape", y, [PATCH**2, -1]))
    return graph.op("Transpose", graph.op("Reshape", y, [TILE**2, filters, -1]), perm=[0, 2, 1])


def _patch_cells(height: int, width: int) -> np.ndarray:
    """For each place in a patch and each tile, the cell of the input that it reads."""
    down, across = math.ceil(height / TILE), math.ceil(width / TILE)
    patch_row, patch_column, tile_row, tile_column = np.indices((PATCH, PATCH, down, across))
    row, column = TILE * tile_row + patch_row - 1, TILE * tile_column + patch_column - 1
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return np.where(inside, row * width + column, height * width).ravel()


def _tile_cells(height: int, width: int) -> np.ndarray:
    """For each cell of the output, where it lies among the places in a tile x tiles."""
    down, across = math.ceil(height / TILE), math.ceil(width / TILE)
    row, column = np.indices((height, width))
    place = row % TILE * TILE + column % TILE
    tile = row // TILE * across + column // TILE
    return (place * down * across + tile).ravel()
