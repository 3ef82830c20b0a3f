"""The shapes of a network's outputs, found by running it."""

from dataclasses import replace

import numpy as np

from ..cores import available_cores
from .lowering import expand
from .network import Network
from .runtime import runtime


def output_shapes(network: Network, batch: int) -> dict[str, tuple[int, ...]]:
    """Exporters often declare no shapes, or wrong ones, and inference gives up on many graphs."""
    onnxruntime = runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = available_cores()
    options.log_severity_level = 4  # errors arrive as exceptions
    shape = (batch, *network.shape[1:])
    graph = expand(replace(network, shape=shape)).to_onnx().SerializeToString()
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    arrays = session.run(network.outputs, {network.input: np.zeros(shape, np.float32)})
    return {name: array.shape for name, array in zip(network.outputs, arrays, strict=True)}
