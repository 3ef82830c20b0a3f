"""Files that are in FP16, wholly or in part. A `Network` is FP32, which holds every such number.

A GPU's backend makes its own FP16 of it, and keeps in FP32 the layers that need it.
"""

import numpy as np
from onnx import GraphProto, TensorProto, numpy_helper

TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "stash_type"}  # `to` is Cast's


def widen(graph: GraphProto) -> None:
    """Make every FP16 tensor of the graph FP32, in place."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for tensor in graph.initializer:
        _widen_tensor(tensor)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name in TYPE_ATTRIBUTES and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
            _widen_tensor(attribute.t)
            widen(attribute.g)


def _widen_tensor(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.FLOAT16:
        values = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
