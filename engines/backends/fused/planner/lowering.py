"""From a network's nodes to steps. A node joins the step before it wherever it can."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Reader, attributes

from ....errors import UnsupportedModel
from ....graph.int8 import STEP, Int8Kernel
from ....graph.network import Network
from ..arguments import Activation, Window
from . import operators
from .steps import Attend, Chain, Combine, Convolution, FeatureMap, MapStep, Plan, Rearrange, Slide

LINEAR = Activation()


@dataclass(frozen=True)
class _Moved:
    """A tensor that only moves the values of a map. It gets a step once it is computed on."""

    source: FeatureMap
    places: np.ndarray  # with a first axis for the batch


@dataclass(frozen=True)
class _Restored:
    """An INT8 map times a factor for each channel. A convolution can add that as its shortcut."""

    source: FeatureMap
    factors: np.ndarray


_Tensor = FeatureMap | _Moved | _Restored


def lower(network: Network) -> Plan:
    """Raises UnsupportedModel, with the operator's name, for what the kernels cannot do."""
    lowering = _Lowering(network, operators.one_image_shapes(network))
    for node in network.nodes:
        if node.op_type != "DequantizeLinear":  # of a kernel, which its convolution reads
            lowering.add(node)
    outputs = [lowering.output(name) for name in network.outputs]
    return Plan(lowering.input, lowering.steps, outputs)


class _Lowering:
    def __init__(self, network: Network, graph: Reader) -> None:
        self.steps: list[MapStep] = []
        self._graph = graph
        self._readers = Counter(name for node in network.nodes for name in node.input)
        self._readers.update(network.outputs)
        _, channels, height, width = network.shape
        self.input = FeatureMap(channels, height, width, is_input=True)
        self._tensors: dict[str, _Tensor] = {network.input: self.input}
        self._readers_of_map = Counter[FeatureMap]()  # under any of its names

    def add(self, node: NodeProto) -> None:
        result = self._tensors[node.output[0]] = self._lower(node)
        if isinstance(result, FeatureMap):
            self._readers_of_map[result] += self._readers[node.output[0]]
        for name in node.input:  # a node that gave a map a second name no longer reads it
            if self._tensors.get(name) is result and isinstance(result, FeatureMap):
                self._readers_of_map[result] -= 1

    def output(self, name: str) -> FeatureMap:
        result = self._map(name)
        return self._copy(result) if result.parent else result

    def _is_fusable(self, source: FeatureMap) -> bool:
        """Whether the last step made it for one reader, whose work that step may therefore do."""
        return source is self.steps[-1].output and self._readers_of_map[source] == 1

    def _lower(self, node: NodeProto) -> _Tensor:
        known = [name in self._tensors for name in node.input]
        if not {"Add": any(known), "Mul": any(known), "Concat": all(known)}.get(
            node.op_type, known[0]
        ):
            raise operators.refuse(node, "of a constant")
        if len(node.output) > 1:
            raise operators.refuse(node, "with several results")
        match node.op_type:
            case "Identity":
                return self._tensors[node.input[0]]
            case "Conv":
                return self._convolution(node)
            case "ToInt8":
                return self._to_int8(node)
            case "Add" | "Mul":
                return self._arithmetic(node)
            case "Concat":
                return self._route(node)
            case "Resize":
                return self._upsample(node)
            case operators.ATTENTION:
                shortcut, source = map(self._map, node.input)
                return self._emit(Attend(source, shortcut, self._new_map(node), **attributes(node)))
            case kind if kind in operators.POOLS:
                return self._pool(node)
            case kind if kind in operators.MOVES:
                return self._move(node)
        activation = operators.activation_of(node, self._constants(node))
        return self._activate(node.input[0], activation)

    def _convolution(self, node: NodeProto) -> FeatureMap:
        kernel, *rest = self._constants(node)
        if int8 := Int8Kernel.of(node, self._graph):
            kernel = int8.levels
        if kernel is None or any(bias is None for bias in rest):
            raise operators.refuse(node, "whose weights are computed")
        output = self._new_map(node)
        filters, group_channels, height, width = kernel.shape
        bias = np.asarray(rest[0]) if rest else np.zeros(filters, np.float32)
        groups, window = (
            attributes(node).get("group", 1),
            operators.window_of(node, (height, width)),
        )
        if groups == filters > 1 and group_channels == 1:
            kernel = STEP * int8.values() if int8 else kernel
            weights = np.vstack([kernel.reshape(filters, -1).T, bias])
            return self._emit(Slide(self._map(node.input[0]), output, window, "depthwise", weights))
        source = self._tensors[node.input[0]]
        if not isinstance(source, FeatureMap):  # unlike other steps, it reads the input as it is
            source = self._map(node.input[0])
        link = Convolution(source, output, _without_groups(kernel, groups), bias, window)
        link.scales = STEP * int8.scales if int8 else None
        return self._emit(Chain([link]))

    def _to_int8(self, node: NodeProto) -> FeatureMap:
        source = self._map(node.input[0])
        last = self.steps[-1]
        factors = np.ravel(np.asarray(self._graph.constant(node.input[1]))) / STEP
        target = last.links[0] if isinstance(last, Chain) else last
        is_depthwise = isinstance(target, Slide) and target.kind == "depthwise"
        if self._is_fusable(source) and (isinstance(target, Convolution) or is_depthwise):
            assert isinstance(target, Convolution | Slide)
            target.factors, source.is_int8 = factors, True
            return source
        return self._emit(Combine([source, factors], self._new_map(node, is_int8=True), "multiply"))

    def _pool(self, node: NodeProto) -> FeatureMap:
        source = self._map(node.input[0])
        if node.op_type == "GlobalAveragePool":
            window = Window(source.height, source.width)
        else:
            window = operators.window_of(node, attributes(node)["kernel_shape"])
        is_max = node.op_type == "MaxPool"
        output, no_weights = (
            self._new_map(node, source.is_int8),
            np.zeros((0, source.channels), np.float32),
        )
        return self._emit(Slide(source, output, window, "max" if is_max else "average", no_weights))

    def _activate(self, name: str, activation: Activation) -> FeatureMap:
        source = self._map(name)
        if self._is_fusable(source):
            last = self.steps[-1]
            target = last.links[0] if isinstance(last, Chain) else last
            has_shortcut = isinstance(target, Convolution) and target.shortcut
            if isinstance(target, Convolution | Slide | Combine) and not (
                has_shortcut or target.activation != LINEAR
            ):
                target.activation = activation
                return source
        return self._emit(Combine([source], FeatureMap(*source.shape), activation=activation))

    def _arithmetic(self, node: NodeProto) -> FeatureMap | _Restored:
        is_sum = node.op_type == "Add"
        first, second = sorted(node.input, key=lambda name: name not in self._tensors)
        constant = self._graph.constant(second)
        if constant is not None and self._is_int8(first):
            return _Restored(self._map(first), STEP * constant.ravel())
        if constant is not None and constant.size == 1:
            scale, shift = (
                (1.0, float(constant.item())) if is_sum else (float(constant.item()), 0.0)
            )
            return self._activate(first, Activation("affine", scale, shift))
        source, output = self._map(first), self._new_map(node)
        if constant is not None and constant.shape[-3:] != (output.channels, 1, 1):
            raise operators.refuse(node, "of a constant that differs from pixel to pixel")
        if is_sum and constant is None and self._add_as_shortcut(source, second):
            return source
        other = self._map(second) if constant is None else constant.ravel()
        return self._emit(Combine([source, other], output, "add" if is_sum else "multiply"))

    def _add_as_shortcut(self, source: FeatureMap, name: str) -> bool:
        """Let the convolution that makes `source` add that tensor, if it can."""
        tensor = self._tensors[name]
        other = tensor.source if isinstance(tensor, _Restored) else self._map(name)
        last = self.steps[-1]
        if not (isinstance(last, Chain) and self._is_fusable(source)):
            return False
        (link,) = last.links
        if link.shortcut or other.shape != source.shape:
            return False
        link.shortcut = other
        link.shortcut_factors = tensor.factors if isinstance(tensor, _Restored) else None
        return True

    def _upsample(self, node: NodeProto) -> FeatureMap:
        source = self._map(node.input[0])
        output = self._new_map(node, source.is_int8)
        is_whole = output.height % source.height == output.width % source.width == 0
        if not (operators.repeats_pixels(node) and is_whole and output.channels == source.channels):
            raise operators.refuse(node, "but to the nearest pixel, by a whole factor")
        return self._emit(Combine([source], output))

    def _route(self, node: NodeProto) -> FeatureMap | _Moved:
        if attributes(node)["axis"] != 1:
            raise operators.refuse(node, "but of channels")
        joined, parts = self._new_map(node, self._is_int8(node.input[0])), []
        channels: list[int] = []
        joined.channels = 0
        for name in node.input:
            part = self._map(name)
            if part.parent:  # it lies in another map already
                part = self._copy(part)
            part.parent, part.offset = joined, joined.padded_channels
            joined.channels = part.offset + part.channels
            parts.append(part)
            channels += range(part.offset, joined.channels)
        joined.parts = parts
        if len(channels) == joined.channels:
            return joined
        # Each part starts at an aligned channel, which has left gaps between them.
        return _Moved(joined, operators.own_places((1, *joined.shape))[:, channels])

    def _move(self, node: NodeProto) -> FeatureMap | _Moved:
        source, constants = self._tensors[node.input[0]], self._constants(node)
        shape = self._graph.shape(node.output[0])
        assert not isinstance(source, _Restored)  # only a sum reads one
        if isinstance(source, FeatureMap):
            span = operators.channel_span(constants) if node.op_type == "Slice" else None
            if span and span.start % source.alignment == 0 and not source.is_input:
                return replace(
                    self._new_map(node, source.is_int8), parent=source, offset=span.start
                )
            source = _Moved(source, operators.own_places((1, *source.shape)))
        if node.op_type != "ReduceMax":
            return _Moved(source.source, operators.move(node, source.places, constants, shape))
        if (
            source.places.ndim != 5
            or [np.asarray(axes).tolist() for axes in constants] != [[1]]
            or len(shape) != 4
        ):
            raise operators.refuse(node, "but across blocks of channels")
        return self._emit(Rearrange(source.source, self._new_map(node), source.places[0]))

    def _map(self, name: str) -> FeatureMap:
        """A tensor as a map with its channels last."""
        tensor = self._tensors[name]
        if isinstance(tensor, _Restored):
            output = FeatureMap(*tensor.source.shape)
            return self._emit(Combine([tensor.source, tensor.factors], output, "multiply"))
        if isinstance(tensor, FeatureMap):
            if not tensor.is_input:
                return tensor
            tensor = _Moved(tensor, operators.own_places((1, *tensor.shape)))
        if tensor.places.ndim != 4 or len(tensor.places) != 1:
            raise UnsupportedModel(f"the fused backend computes only on maps, and {name} is none")
        _, channels, height, width = tensor.places.shape
        output = FeatureMap(channels, height, width, is_int8=tensor.source.is_int8)
        self._tensors[name] = self._emit(Rearrange(tensor.source, output, tensor.places))
        return output

    def _copy(self, source: FeatureMap) -> FeatureMap:
        return self._emit(Combine([source], FeatureMap(*source.shape, is_int8=source.is_int8)))

    def _is_int8(self, name: str) -> bool:
        tensor = self._tensors[name]
        if isinstance(tensor, _Moved):
            return tensor.source.is_int8
        return isinstance(tensor, FeatureMap) and tensor.is_int8

    def _emit(self, step: MapStep) -> FeatureMap:
        self.steps.append(step)
        return step.output

    def _new_map(self, node: NodeProto, is_int8: bool = False) -> FeatureMap:
        shape = self._graph.shape(node.output[0])
        if len(shape) != 4 or min(shape) < 1:
            raise operators.refuse(node, "whose result is not a map of a known size")
        _, channels, height, width = shape
        return FeatureMap(channels, height, width, is_int8=is_int8)

    def _constants(self, node: NodeProto) -> list[np.ndarray | None]:
        return [self._graph.constant(name) for name in node.input[1:]]


def _without_groups(kernel: np.ndarray, groups: int) -> np.ndarray:
    """The same convolution over all channels, with zeros for those of other groups."""
    if groups == 1:
        return kernel
    filters, channels, height, width = kernel.shape
    dense = np.zeros((groups, filters // groups, groups, channels, height, width), kernel.dtype)
    for group, own in enumerate(np.split(kernel, groups)):
        dense[group, :, group] = own
    return dense.reshape(filters, groups * channels, height, width)
