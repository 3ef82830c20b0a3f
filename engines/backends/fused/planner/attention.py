"""Finds the attention block of YOLOv10, 11, 12 and 26, and makes one node of it.

    Conv -> queries, keys and values -> softmax(scale * queries x keys) x values -> Add
                                 values -> a depthwise Conv ------------------------^

Exporters deal the channels out to the heads with differing runs of Reshape, Transpose and Split. So
this matches none of those. It follows where each value goes, and checks where they all end up.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Reader, Writer, attributes, either_order

from ....graph.network import Network
from ..arguments import WIDEST_LOAD
from .operators import ATTENTION, one_image_shapes, own_places
from .reordering import NONE, can_reorder, write_reordered

LEAST_KEY_CHANNELS = 16  # the tensor cores' smallest depth
MOST_HEAD_CHANNELS = 128  # a block has registers for no more


def with_attention(network: Network) -> Network:
    """A block of any other form stays as it is, and is then refused for its operators."""
    if not any(node.op_type == "Softmax" for node in network.nodes):
        return network
    source = one_image_shapes(network)
    tracer = _Tracer(network, source)
    sums = (node for node in network.nodes if node.op_type == "Add")
    found = (
        (node, _block(tracer, source, *terms)) for node in sums for terms in either_order(node)
    )
    blocks = {node.output[0]: block for node, block in found if block}
    by_projection = {block.projection: block for block in blocks.values()}
    reordered: dict[str, str] = {}

    def rule(node: NodeProto, graph: Writer) -> object:
        out = node.output[0]
        if block := by_projection.get(out):
            reordered[out] = write_reordered(graph, node, source, filters=block.filters)
            return False  # the original goes once nothing reads it
        if block := blocks.get(out):
            inputs = (block.shortcut, reordered[block.projection])
            return graph.op(ATTENTION, *inputs, out=out, **block.settings)
        if node.op_type in ("Reshape", "Transpose"):
            traced = tracer.trace(out)
            if (block := by_projection.get(traced.origin)) and block.is_values(traced):
                first, end = len(block.filters) - block.value_map.shape[1], len(block.filters)
                return graph.op("Slice", reordered[traced.origin], [first], [end], [1], out=out)
        return False

    return network.rewritten(rule)


@dataclass(frozen=True)
class _Traced:
    """A tensor that holds some of the values of `origin`, times `scale`."""

    origin: str
    places: np.ndarray
    scale: float = 1


class _Tracer:
    def __init__(self, network: Network, source: Reader) -> None:
        self._source = source
        self._producers = {name: node for node in network.nodes for name in node.output}

    def trace(self, name: str) -> _Traced:
        node, shape = self._producers.get(name), self._source.shape(name)
        if not shape or min(shape) < 1:
            return _Traced("", np.zeros(0, np.int32))
        if node and node.op_type in ("Reshape", "Transpose", "Split"):
            traced = self.trace(node.input[0])
            if traced.origin:
                return replace(traced, places=self._moved(node, name, traced.places))
        x, scale = self.unscaled(name)
        if x != name:
            traced = self.trace(x)
            return replace(traced, scale=scale * traced.scale)
        return _Traced(name, own_places(shape))

    def unscaled(self, name: str) -> tuple[str, float]:
        """The tensor of which this one is a multiple, and the factor."""
        node = self._source.producer(name, "Mul")
        for x, factor in either_order(node) if node else ():
            if (value := self._source.constant(factor)) is not None and value.size == 1:
                return x, float(value.item())
        return name, 1

    def _moved(self, node: NodeProto, output: str, places: np.ndarray) -> np.ndarray:
        if node.op_type == "Reshape":
            return places.reshape(self._source.shape(output))
        if node.op_type == "Transpose":
            return places.transpose(attributes(node).get("perm"))
        axis = attributes(node).get("axis", 0)
        ends = np.cumsum([self._source.shape(name)[axis] for name in node.output])
        return np.split(places, ends, axis)[list(node.output).index(output)]


@dataclass(frozen=True)
class _Block:
    projection: str  # the convolution's output
    filters: np.ndarray  # its filters as the kernel wants them: see `steps.Attend`
    value_map: np.ndarray  # the places in it of the values, as a map
    shortcut: str
    settings: dict

    def is_values(self, traced: _Traced) -> bool:
        return traced.scale == 1 and np.array_equal(traced.places, self.value_map)


def _block(tracer: _Tracer, source: Reader, term: str, shortcut: str) -> _Block | None:
    """The block whose result is this term of a sum."""
    result = tracer.trace(term)
    mixing = source.producer(result.origin, "MatMul")
    turned = mixing and source.producer(mixing.input[1], "Transpose")
    softmax = turned and source.producer(turned.input[0], "Softmax")
    if not (mixing and turned and softmax) or attributes(turned).get("perm") != [0, 1, 3, 2]:
        return None
    product, scale = tracer.unscaled(softmax.input[0])
    likeness = source.producer(product, "MatMul")
    if not likeness or attributes(softmax).get("axis", -1) not in (-1, 3):
        return None
    queries, keys, values = map(tracer.trace, (*likeness.input, mixing.input[0]))
    projection = source.producer(values.origin, "Conv")
    if not projection or {queries.origin, keys.origin} != {values.origin}:
        return None
    size = source.shape(values.origin)[2:]
    if not can_reorder(projection, source) or len(size) != 2:
        return None
    if {one.places.ndim for one in (queries, keys, values)} != {4}:
        return None

    pixels = math.prod(size)
    parts = (queries.places.swapaxes(2, 3), keys.places, values.places)
    q, k, v = (_channels(places, pixels) for places in parts)
    if q is None or k is None or v is None or len({places.shape[:2] for places in parts}) != 1:
        return None
    areas, heads, value_channels, _ = values.places.shape
    shape = (1, v.size, *size)
    as_map = own_places(values.places.shape).transpose(1, 2, 0, 3).reshape(shape)
    if not np.array_equal(result.places, as_map) or source.shape(shortcut) != shape:
        return None
    key_channels = max(LEAST_KEY_CHANNELS, 1 << (k.shape[1] - 1).bit_length())
    fits = max(key_channels, value_channels) <= MOST_HEAD_CHANNELS
    if not fits or value_channels % (WIDEST_LOAD // 2) or result.scale * values.scale != 1:
        return None
    padded = np.pad([q, k], [(0, 0), (0, 0), (0, key_channels - k.shape[1])], constant_values=NONE)
    return _Block(
        projection=values.origin,
        filters=np.concatenate([padded.ravel(), v.ravel()]),
        value_map=values.places.ravel()[as_map],
        shortcut=shortcut,
        settings={
            "areas": areas,
            "heads": heads,
            "key_channels": key_channels,
            "scale": float(scale * queries.scale * keys.scale),
        },
    )


def _channels(places: np.ndarray, pixels: int) -> np.ndarray | None:
    """Each head's channels, if `places` is areas x heads x channels x an area's run of pixels."""
    areas, _, _, length = places.shape
    channels = places[0, :, :, 0] // pixels
    wanted = channels[:, :, None] * pixels + own_places((areas, 1, 1, length))
    return channels if areas * length == pixels and np.array_equal(places, wanted) else None
