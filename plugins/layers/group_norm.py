from collections.abc import Sequence

import numpy as np
from onnx import NodeProto
from pydantic import NonNegativeFloat, PositiveInt

from ..cuda import Tensor
from ..graphs import Reader, Writer, attributes, either_order
from .layer import Shapes, fits
from .normalization import Normalization


class GroupNorm(Normalization):
    """Statistics per sample and group; scale and bias, the second and third inputs, per channel."""

    name = "GroupNormalization_TRT"
    num_inputs = 3

    num_groups: PositiveInt
    epsilon: NonNegativeFloat = 1e-5

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        channels, groups = shapes[0][1], self.num_groups
        whole = channels == -1 or channels % groups == 0
        self.require(whole, f"num_groups={groups} does not divide {channels} channels")
        for name, shape in zip(("scale", "bias"), shapes[1:], strict=True):
            self.require(fits(shape, (channels,)), f"{name} is {shape} for {channels} channels")

    def enqueue(
        self, inputs: Sequence[Tensor], output: Tensor, workspace: int, stream: int
    ) -> None:
        x, scale, bias = inputs
        self.normalize(
            x,
            output,
            scale=scale,
            bias=bias,
            groups=self.num_groups,
            epsilon=self.epsilon,
            workspace=workspace,
            stream=stream,
        )

    def expand(self, graph: Writer, *inputs: str) -> None:
        x, scale, bias = inputs
        ones, zeros = np.ones(self.num_groups, np.float32), np.zeros(self.num_groups, np.float32)
        y = graph.op("Reshape", x, [0, self.num_groups, -1])
        y = graph.op("InstanceNormalization", y, ones, zeros, epsilon=self.epsilon)
        y = graph.op("Reshape", y, graph.op("Concat", [0], graph.op("Shape", scale), [-1], axis=0))
        y = graph.op("Mul", y, graph.op("Reshape", scale, [1, -1, 1]))
        y = graph.op("Add", y, graph.op("Reshape", bias, [1, -1, 1]))
        graph.op("Reshape", y, graph.op("Shape", x))

    @classmethod
    def recognise(cls, node: NodeProto, source: Reader, graph: Writer) -> str | None:
        if node.op_type == "GroupNormalization":
            return cls._from_operator(node, source, graph)
        if node.op_type != "Add":
            return None
        for scaled, bias in either_order(node):
            if not (multiply := source.producer(scaled, "Mul")):
                continue
            for normal, scale in either_order(multiply):
                if found := cls._from_pytorch(normal, scale, bias, source, graph):
                    return found
        return None

    @classmethod
    def _from_operator(cls, node: NodeProto, source: Reader, graph: Writer) -> str | None:
        fields = attributes(node)
        fields.pop("stash_type", None)
        layer = cls.from_fields(fields)
        x, scale, bias = node.input
        if source.shape(scale) == (layer.num_groups,):
            # Opset 18 has one scale and bias a group, where opset 21 has one a channel.
            share = graph.op("Div", graph.op("Shape", x, start=1, end=2), [layer.num_groups])
            spread = graph.op("Concat", [layer.num_groups], share, axis=0)

            def for_each_channel(values: str) -> str:
                column = graph.op("Unsqueeze", values, [1])
                return graph.op("Reshape", graph.op("Expand", column, spread), [-1])

            scale, bias = for_each_channel(scale), for_each_channel(bias)
        return layer.write(graph, x, scale, bias)

    @classmethod
    def _from_pytorch(
        cls, normal: str, scale: str, bias: str, source: Reader, graph: Writer
    ) -> str | None:
        """Reshape to N x groups x rest, InstanceNormalization, Reshape back, Mul, Add."""
        back = source.producer(normal, "Reshape")
        norm = back and source.producer(back.input[0], "InstanceNormalization")
        split = norm and source.producer(norm.input[0], "Reshape")
        if not (back and norm and split):
            return None
        x = split.input[0]
        shape, shape_node = source.shape(x), source.producer(back.input[1], "Shape")
        found = [source.constant(name) for name in (split.input[1], *norm.input[1:], scale, bias)]
        constants = [value for value in found if value is not None]
        if len(constants) < len(found) or len(shape) < 3:
            return None
        split_shape, norm_scale, norm_bias, gamma, beta = constants
        groups, channels = len(norm_scale), gamma.size
        same_shape = -1 not in shape[1:] and source.shape(normal)[1:] == shape[1:]
        restores_shape = same_shape or (shape_node and shape_node.input[0] == x)
        splits_each_sample = len(split_shape) == 3 and split_shape[0] in (0, shape[0])
        only_normalizes = (norm_scale == 1).all() and not norm_bias.any()
        per_channel = (channels,) + (1,) * (len(shape) - 2)
        scales_channels = (
            fits(shape[1:2], (channels,))
            and channels % groups == 0
            and {gamma.shape, beta.shape} <= {per_channel, (1, *per_channel)}
        )
        if not (restores_shape and splits_each_sample and only_normalizes and scales_channels):
            return None
        layer = cls.from_fields({**attributes(norm), "num_groups": groups})
        return layer.write(graph, x, gamma.ravel(), beta.ravel())
