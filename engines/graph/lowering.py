"""From a model's one graph to the form that a backend or a file needs."""

from collections.abc import Collection
from dataclasses import replace

from onnx import NodeProto, TensorProto, helper, shape_inference

from yoloserve.plugins.graphs import Reader, Writer
from yoloserve.plugins.layers.library import layer_of

from ..model import Model
from .network import Network
from .outputs import DecodedBoxes


def with_predictions(model: Model) -> Network:
    """Adds outputs of predictions, behind the model's own: one for each head, or one in all."""
    network = model.network()
    graph = network.writer()
    predictions = model.output.write(graph)
    return network.extended(graph, [*network.outputs, *predictions])


def with_boxes(model: Model) -> Network:
    """The outputs are `boxes` and `confs`, as other tools expect."""
    if isinstance(model.output, DecodedBoxes):
        return model.network()
    network, entries = with_predictions(model), 5 + len(model.labels)
    graph = network.writer()
    by_head = network.outputs[len(model.output.tensors) :]
    parts = [graph.op("Reshape", name, [0, -1, entries]) for name in by_head]
    predictions = graph.op("Concat", *parts, axis=1)
    corner = graph.slice(predictions, axis=2, start=0, end=2)
    far_corner = graph.op("Add", corner, graph.slice(predictions, axis=2, start=2, end=4))
    graph.op("Unsqueeze", graph.op("Concat", corner, far_corner, axis=2), [2], out="boxes")
    objectness = graph.slice(predictions, axis=2, start=4, end=5)
    classes = graph.slice(predictions, axis=2, start=5, end=entries)
    graph.op("Mul", objectness, classes, out="confs")
    return network.extended(graph, ["boxes", "confs"])


def expand(network: Network, keep: Collection[str] = ()) -> Network:
    """Replace plugin nodes, but for those named in `keep`, by standard ONNX that works in FP32."""

    def rule(node: NodeProto, graph: Writer) -> bool:
        if node.op_type in keep or not (layer := layer_of(node)):
            return False
        inputs = [
            graph.op("Cast", name, to=TensorProto.FLOAT) if name in network.halves else name
            for name in node.input
        ]
        layer.expand(graph, *inputs)
        if node.output[0] in network.halves:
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
    """Mish as x - x / (1 + e + e * e / 2) with e = exp(x).

    That takes one exp, where ONNX's own takes an exp, a log and a tanh.
    If e overflows, the quotient is 0 and the result is still right.
    """

    def rule(node: NodeProto, graph: Writer) -> object:
        if node.op_type != "Mish":
            return False
        x = node.input[0]
        e = graph.op("Exp", x)
        half_e_plus_one = graph.op("Add", graph.op("Mul", e, 0.5), 1.0)
        divisor = graph.op("Add", graph.op("Mul", e, half_e_plus_one), 1.0)
        return graph.op("Sub", x, graph.op("Div", x, divisor), out=node.output[0])

    return network.rewritten(rule)
