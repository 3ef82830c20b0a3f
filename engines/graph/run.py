"""Runs a network once, to learn what its declared shapes and ONNX's inference cannot tell."""

from dataclasses import replace

import numpy as np

from ..cores import available_cores
from .lowering import expand
from .network import Network
from .runtime import runtime


def run_once(network: Network, images: np.ndarray) -> dict[str, np.ndarray]:
    """The network's outputs, which may be tensors of any type."""
    onnxruntime = runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = available_cores()
    options.log_severity_level = 4  # errors arrive as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    proto = expand(replace(network, shape=images.shape)).to_onnx()
    for output in proto.graph.output:
        output.ClearField("type")
    graph = proto.SerializeToString()
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    arrays = session.run(list(network.outputs), {network.input: images})
    return dict(zip(network.outputs, arrays, strict=True))
