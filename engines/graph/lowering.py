"""From a model's one graph to the form that a backend or a file needs."""

from collections.abc import Collection
from dataclasses import replace

from onnx import NodeProto, TensorProto, helper, shape_inference

from yoloserve.plugins.graphs import Reader, Writer
from yoloserve.plugins.layers.library import layer_of

from ..model import Model
from .network import HALF, Network

PREDICTIONS = "yoloserve.predictions"  # starts the name of each output of predictions


def with_predictions(model: Model) -> Network:
    """Adds outputs whose rows are left, top, width, height, objectness and each class's share."""
    network = model.network()
    graph = network.writer()
    rows = [
        h.layer.write(graph, h.output, out=f"{PREDICTIONS}{i}") for i, h in enumerate(model.heads)
    ]
    if not model.heads:
        boxes = graph.op("Reshape", "boxes", [0, 0, 4])
        corner = graph.slice(boxes, 2, 0, 2)
        size = graph.op("Sub", graph.slice(boxes, 2, 2, 4), corner)
        certain = graph.op("Pad", size, [0, 0, 0, 0, 0, 1], 1.0)
        rows = [graph.op("Concat", corner, certain, "confs", axis=2, out=f"{PREDICTIONS}0")]
    return network.extended(graph, [*network.outputs, *rows])


def with_boxes(model: Model) -> Network:
    """The outputs are `boxes` and `confs`, as other tools expect."""
    if not model.heads:
        return model.network()
    network, entries = with_predictions(model), 5 + len(model.labels)
    graph = network.writer()
    parts = [graph.op("Reshape", n, [0, -1, entries]) for n in network.outputs if PREDICTIONS in n]
    rows = graph.op("Concat", *parts, axis=1)
    corner = graph.slice(rows, 2, 0, 2)
    far_corner = graph.op("Add", corner, graph.slice(rows, 2, 2, 4))
    graph.op("Unsqueeze", graph.op("Concat", corner, far_corner, axis=2), [2], out="boxes")
    graph.op("Mul", graph.slice(rows, 2, 4, 5), graph.slice(rows, 2, 5, entries), out="confs")
    return network.extended(graph, ["boxes", "confs"])


def expand(network: Network, keep: Collection[str] = ()) -> Network:
    """Replace plugin nodes, but for those named in `keep`, by standard ONNX that works in FP32."""

    def rule(node: NodeProto, graph: Writer) -> bool:
        if node.op_type in keep or not (layer := layer_of(node)):
            return False
        inputs = [
            graph.op("Cast", name, to=TensorProto.FLOAT) if name.endswith(HALF) else name
            for name in node.input
        ]
        layer.expand(graph, *inputs)
        if node.output[0].endswith(HALF):
            graph.op("Cast", graph.nodes[-1].output[0], to=TensorProto.FLOAT16)
        graph.rename_last(node.output[0])
        return True

    return network.rewritten(rule)


def shapes_of(network: Network) -> Reader:
    """A reader that knows the shapes of the network's tensors, as far as ONNX can infer them."""
    plain = expand(network)
    # Inference needs only the shapes of large weights, and copying their values would take long.
    small = {name: value for name, value in plain.constants.items() if value.size <= 64}
    model = replace(plain, constants=small).to_onnx()
    for name, value in plain.constants.items():
        if name not in small:
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, kind, value.shape))
    graph = shape_inference.infer_shapes(model, data_prop=True).graph
    return Reader(
        network.nodes, network.constants, [graph.input[0], *graph.value_info, *graph.output]
    )


def rational_mish(network: Network) -> Network:
    """Mish as x - x / (1 + e + e * e / 2) with e = exp(x), where ONNX's takes three such functions.

    If e overflows, the quotient is 0 and the result is still right.
    """

    def rule(node: NodeProto, graph: Writer) -> object:
        if node.op_type != "Mish":
            return False
        x = node.input[0]
        e = graph.op("Exp", x)
        divisor = graph.op(
            "Add", graph.op("Mul", e, graph.op("Add", graph.op("Mul", e, 0.5), 1.0)), 1.0
        )
        return graph.op("Sub", x, graph.op("Div", x, divisor), out=node.output[0])

    return network.rewritten(rule)
