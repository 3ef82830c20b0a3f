"""ONNX detectors as another tool would write them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yoloserve.plugins.graphs import Writer

HEIGHT, WIDTH, CLASSES = 64, 96, 4
PREDICTIONS = HEIGHT * WIDTH // 64


def make_model(graph, inputs, outputs, opset=18):
    """`inputs` and `outputs` map names to shapes."""
    values = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in side.items()]
        for side in (inputs, outputs)
    ]
    constants = [numpy_helper.from_array(value, name) for name, value in graph.constants.items()]
    return helper.make_model(
        helper.make_graph(graph.nodes, "foreign", *values, constants),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=10,
    )


def write_detector(path, batch="n", opset=13):
    """With Mish, both norms and ScatterND. From opset 18 on, it uses their own operators."""
    g, random = Writer(), np.random.default_rng(0)

    def values(*shape, mean=0.0, spread=0.3):
        return random.normal(mean, spread, shape).astype(np.float32)

    def conv(x, inputs, outputs):
        kernel = values(outputs, inputs, 3, 3, spread=(9 * inputs) ** -0.5)
        return g.op("Conv", x, kernel, values(outputs), pads=[1] * 4, strides=[2, 2])

    def mish(x):
        return g.op("Mish", x) if opset >= 18 else g.op("Mul", x, g.op("Tanh", g.op("Softplus", x)))

    x = mish(g.op("InstanceNormalization", conv("input", 3, 8), values(8, mean=1), values(8)))
    x = conv(x, 8, 15)
    if opset >= 18:
        size = 15 if opset >= 21 else 3
        x = g.op("GroupNormalization", x, values(size, mean=1), values(size), num_groups=3)
    else:
        target = g.op("Constant", value=numpy_helper.from_array(np.array([0, 3, -1])))
        ones = np.ones(3, np.float32)
        normal = g.op("InstanceNormalization", g.op("Reshape", x, target), ones, 0 * ones)
        x = g.op("Reshape", normal, g.op("Shape", x))
        x = g.op("Mul", x, g.op("Unsqueeze", values(15, mean=1), [1, 2]))
        x = g.op("Add", x, values(15, 1, 1))
    x = g.op("Sigmoid", g.op("Reshape", conv(mish(x), 15, 4 + CLASSES), [0, 4 + CLASSES, -1]))
    # Assigning to a slice, as in `x[2:4] = ...`, is what makes PyTorch write a ScatterND.
    x = g.op("Transpose", x, perm=[1, 0, 2])
    far = g.op("Add", g.slice(x, 0, 0, 2), g.op("Mul", g.slice(x, 0, 2, 4), 0.3))
    x = g.op("Transpose", g.op("ScatterND", x, np.array([[2], [-5]]), far), perm=[1, 2, 0])
    g.op("Reshape", g.slice(x, 2, 0, 4), [0, -1, 1, 4], out="boxes")
    g.op("Identity", g.slice(x, 2, 4, 4 + CLASSES), out="confs")
    outputs = {"boxes": [batch, PREDICTIONS, 1, 4], "confs": [batch, PREDICTIONS, CLASSES]}
    onnx.save(make_model(g, {"input": [batch, 3, HEIGHT, WIDTH]}, outputs, opset), path)
    return path
