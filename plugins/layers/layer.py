"""What the plugins share. A layer knows nothing of TensorRT: `trt.py` adapts it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from onnx import NodeProto
from pydantic import BaseModel, ConfigDict, ValidationError

from .. import cuda
from ..cuda import kernels
from ..errors import PluginError
from ..graphs import Operand, Reader, Writer, attributes

NAMESPACE = "yoloserve"
VERSION = "1"
FLOAT32, FLOAT16 = np.dtype(np.float32), np.dtype(np.float16)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)

Shapes = Sequence[tuple[int, ...]]  # -1 stands for a dimension that is not known yet


class Layer(BaseModel):
    """A subclass declares its plugin's fields as its own: numbers, or tuples of numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: ClassVar[str]
    source: ClassVar[Path]
    num_inputs: ClassVar[int] = 1
    index_inputs: ClassVar[tuple[int, ...]] = ()  # the others hold FP32 or FP16, all alike

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        """TensorRT gives every field as an array, even one that holds a single number."""
        values = {}
        for name, value in fields.items():
            items = np.ravel(value).tolist()
            field = cls.model_fields.get(name)
            is_number = field is not None and field.annotation in (int, float)
            values[name] = items[0] if is_number and len(items) == 1 else items
        try:
            return cls(**values)
        except ValidationError as error:
            faults = (f"field {fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
            raise PluginError(f"{cls.name}: {'; '.join(faults)}") from None

    @classmethod
    def from_node(cls, node: NodeProto) -> Self:
        fields = {k: v for k, v in attributes(node).items() if not k.startswith("plugin_")}
        return cls.from_fields(fields)

    @classmethod
    def field_types(cls) -> dict[str, np.dtype]:
        return {
            name: FLOAT32 if field.annotation in (float, tuple[float, ...]) else INT32
            for name, field in cls.model_fields.items()
        }

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in self.model_dump().items() if value != ()}

    def write(self, graph: Writer, *inputs: Operand, out: str = "") -> str:
        """Add this layer to a graph as a plugin node."""
        identity = {"plugin_namespace": NAMESPACE, "plugin_version": VERSION}
        return graph.op(self.name, *inputs, out=out, domain=NAMESPACE, **identity, **self.fields())

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise PluginError(f"{self.name}: {problem}")

    def check(self, shapes: Shapes) -> None:
        """Refuse input shapes that the kernel cannot take."""
        count = self.num_inputs
        self.require(len(shapes) == count, f"takes {count} input(s), not {len(shapes)}")

    def result_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        """Given the first input's dimensions, which may be symbolic."""
        return shape

    def result_type(self, dtype: np.dtype) -> np.dtype:
        return dtype

    def workspace_size(self, shapes: Shapes) -> int:
        return 0

    def constants(self) -> Sequence[float]:
        """Values that the kernel reads from device memory, as `on_device`."""
        return ()

    @cached_property
    def on_device(self) -> cuda.Tensor:
        return cuda.to_device(np.array(self.constants(), np.float32))

    def prepare(self, dtype: np.dtype) -> None:
        """Compile and upload beforehand, so that `enqueue` does nothing but launch."""
        kernels.load(self.source, dtype)
        if self.constants():
            _ = self.on_device

    @abstractmethod
    def enqueue(
        self, inputs: Sequence[cuda.Tensor], output: cuda.Tensor, workspace: int, stream: int
    ) -> None:
        """Launch the layer's kernels on a stream."""

    @abstractmethod
    def expand(self, graph: Writer, *inputs: str) -> None:
        """Write the same FP32 computation in standard ONNX. The last node gives the result."""

    @classmethod
    def recognise(cls, node: NodeProto, source: Reader, graph: Writer) -> str | None:
        """If standard nodes that end in `node` compute this layer, write it and name its output."""
        return None


def fits(shape: Sequence[int], expected: Sequence[int]) -> bool:
    """Whether two shapes can be the same. -1 fits any size."""
    if len(shape) != len(expected):
        return False
    pairs = zip(shape, expected, strict=True)
    return all(size == wanted or -1 in (size, wanted) for size, wanted in pairs)
