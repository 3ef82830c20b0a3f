import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto

from .. import cuda
from ..cuda import Tensor, kernels
from ..graphs import Reader, Writer, attributes
from .layer import INT64, Layer, Shapes, fits

THREADS = 256
PACK = 16  # bytes that one instruction moves


class ScatterND(Layer):
    """With its fields, PointPillars' scatter of rows into zeros. Without, ONNX's ScatterND."""

    name = "ScatterND"
    source = Path(__file__).with_suffix(".cu")
    num_inputs = 3
    index_inputs = (1,)

    output_shape: tuple[int, ...] = ()
    index_shape: tuple[int, ...] = ()

    def model_post_init(self, context: object) -> None:
        if not self.fields():  # ONNX's form
            return
        for name, shape in self.model_dump().items():
            valid = len(shape) == 3 and min(shape[1:]) > 0
            self.require(valid, f"field {name} is {shape}; it needs a batch and 2 positive sizes")

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        data, indices, updates = shapes
        if self.output_shape:
            batch = data[0] if data else -1
            rows, channels = self.output_shape[1:]
            count = self.index_shape[1]
            self.require(fits(data, (-1, rows, channels)), f"data is {data}, unlike output_shape")
            valid = fits(indices, (batch, count, 2))
            self.require(valid, f"indices is {indices}; index_shape needs {(batch, count, 2)}")
            wanted: tuple[int, ...] = (batch, count, channels)
        else:
            valid = bool(indices) and 0 < indices[-1] <= len(data)
            self.require(valid, f"indices is {indices}, which cannot index data of {data}")
            wanted = indices[:-1] + data[indices[-1] :]
        self.require(fits(updates, wanted), f"updates is {updates}; it should be {wanted}")

    def workspace_size(self, shapes: Shapes) -> int:
        """An int for each row of each sample, which says what update it takes."""
        return 4 * math.prod(shapes[0][:2]) if self.output_shape else 0

    def enqueue(
        self, inputs: Sequence[Tensor], output: Tensor, workspace: int, stream: int
    ) -> None:
        data, indices, updates = inputs
        if not data.size:
            return
        is_int64 = indices.dtype == INT64
        depth = 2 if self.output_shape else indices.shape[-1]  # the axes that an index picks from
        count = indices.size // indices.shape[-1]
        slice_size = math.prod(data.shape[depth:])
        slice_bytes = slice_size * data.dtype.itemsize
        # A thread moves a pack where slices are made of whole, aligned packs, or else one value.
        packed = all(value % PACK == 0 for value in (slice_bytes, output.address, updates.address))
        steps = slice_bytes // PACK if packed else slice_size

        def launch(name: str, items: int, *arguments: kernels.Argument) -> None:
            grid = (kernels.blocks(items, THREADS),)
            module = kernels.load(self.source, data.dtype)
            module.launch(name, (items, *arguments), grid=grid, threads=THREADS, stream=stream)

        if self.output_shape:
            cuda.zero(output, stream)
            per_sample, rows = indices.shape[1], data.shape[1]
            launch("claim_rows", count, indices, is_int64, per_sample, rows, workspace)
            launch(
                "fill_rows",
                count * steps,
                indices,
                is_int64,
                per_sample,
                rows,
                workspace,
                updates,
                output,
                steps,
                packed,
            )
        else:
            cuda.copy(output.address, data.address, data.nbytes, stream)
            launch(
                "scatter",
                count * steps,
                indices,
                is_int64,
                data.shape,
                depth,
                updates,
                output,
                steps,
                packed,
            )

    def expand(self, graph: Writer, *inputs: str) -> None:
        data, indices, updates = inputs
        indices = graph.op("Cast", indices, to=TensorProto.INT64)
        if not self.output_shape:
            graph.op("ScatterND", data, indices, updates)
            return
        # Each row notes which update it takes. Padding goes to a spare row, and rows that nobody
        # claims take a spare update of zeros. Duplicates so cannot mix within a row.
        rows, count = self.output_shape[1], self.index_shape[1]
        wanted = graph.op("Gather", indices, 1, axis=2)
        outside = graph.op("Or", graph.op("Less", wanted, 0), graph.op("Greater", wanted, rows))
        wanted = graph.op("Where", outside, rows, wanted)
        table = graph.op("Concat", graph.op("Shape", wanted, end=1), [rows + 1], axis=0)
        unclaimed = graph.op("Expand", np.array([[count]], np.int32), table)
        claims = graph.op("Expand", np.arange(count, dtype=np.int32), graph.op("Shape", wanted))
        owners = graph.op("ScatterElements", unclaimed, wanted, claims, axis=1)
        owners = graph.op("Unsqueeze", graph.slice(owners, axis=1, start=0, end=rows), [2])
        owners = graph.op("Expand", owners, graph.op("Shape", data))
        graph.op("GatherElements", graph.op("Pad", updates, [0, 0, 0, 0, 1, 0]), owners, axis=1)

    @classmethod
    def recognise(cls, node: NodeProto, source: Reader, graph: Writer) -> str | None:
        if node.op_type != "ScatterND":
            return None
        fields = attributes(node)
        # Types are unknown behind an operator that ONNX cannot infer, and those all give floats.
        types = {source.element_type(name) for name in node.input[::2]}
        floats = types <= {TensorProto.FLOAT, TensorProto.UNDEFINED}
        if fields.pop("reduction", b"none") != b"none" or not (floats or fields):
            return None
        return cls.from_fields(fields).write(graph, *node.input)
