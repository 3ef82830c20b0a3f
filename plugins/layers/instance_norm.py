from collections.abc import Sequence

import numpy as np
from onnx import NodeProto
from pydantic import Field, NonNegativeFloat

from ..cuda import Tensor
from ..graphs import Reader, Writer, attributes
from .layer import FLOAT32, Shapes
from .normalization import Normalization


class InstanceNorm(Normalization):
    """Normalizes each channel of each sample, with the biased variance."""

    name = "InstanceNormalization_TRT"

    epsilon: NonNegativeFloat = 1e-5
    scales: tuple[float, ...] = Field(min_length=1)
    bias: tuple[float, ...]

    def model_post_init(self, context: object) -> None:
        scales, bias = len(self.scales), len(self.bias)
        self.require(scales == bias, f"field scales has {scales} values, and field bias {bias}")

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        channels, count = shapes[0][1], len(self.scales)
        self.require(channels in (count, -1), f"{channels} channels, but {count} scales")

    def constants(self) -> Sequence[float]:
        return self.scales + self.bias

    def enqueue(
        self, inputs: Sequence[Tensor], output: Tensor, workspace: int, stream: int
    ) -> None:
        affine = Tensor(self.on_device.address, (2, len(self.scales)), FLOAT32)
        self.normalize(
            inputs[0],
            output,
            scale=affine[0],
            bias=affine[1],
            groups=len(self.scales),
            epsilon=self.epsilon,
            workspace=workspace,
            stream=stream,
        )

    def expand(self, graph: Writer, *inputs: str) -> None:
        scales, bias = np.array([self.scales, self.bias], np.float32)
        graph.op("InstanceNormalization", inputs[0], scales, bias, epsilon=self.epsilon)

    @classmethod
    def recognise(cls, node: NodeProto, source: Reader, graph: Writer) -> str | None:
        if node.op_type != "InstanceNormalization":
            return None
        scales, bias = map(source.constant, node.input[1:])
        if scales is None or bias is None:
            return None
        layer = cls.from_fields({**attributes(node), "scales": scales, "bias": bias})
        return layer.write(graph, node.input[0])
