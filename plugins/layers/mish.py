from collections.abc import Sequence
from pathlib import Path

from onnx import NodeProto

from ..cuda import Tensor, kernels
from ..graphs import Reader, Writer, either_order
from .layer import Layer

THREADS = 256
THREAD_BYTES = 2 * 16  # each thread takes two packs, as in mish.cu
SATURATED = 10  # from here on, softplus(x) and x have the same tanh in FP32


class Mish(Layer):
    """x * tanh(softplus(x)), where softplus(x) is x above the threshold."""

    name = "Mish_TRT"
    source = Path(__file__).with_suffix(".cu")

    threshold: float = 20.0

    def enqueue(
        self, inputs: Sequence[Tensor], output: Tensor, workspace: int, stream: int
    ) -> None:
        (x,) = inputs
        grid = (kernels.blocks(x.nbytes, THREADS * THREAD_BYTES),)
        arguments = (x, output, x.size, self.threshold)
        module = kernels.load(self.source, x.dtype)
        module.launch("apply_mish", arguments, grid=grid, threads=THREADS, stream=stream)

    def expand(self, graph: Writer, *inputs: str) -> None:
        (x,) = inputs
        if self.threshold >= SATURATED:
            graph.op("Mish", x)
            return
        above = graph.op("Greater", x, self.threshold)
        graph.op("Mul", x, graph.op("Tanh", graph.op("Where", above, x, graph.op("Softplus", x))))

    @classmethod
    def recognise(cls, node: NodeProto, source: Reader, graph: Writer) -> str | None:
        if node.op_type == "Mish":
            return cls().write(graph, node.input[0])
        if node.op_type != "Mul":
            return None
        for x, gate in either_order(node):
            tanh = source.producer(gate, "Tanh")
            if not tanh:
                continue
            inner, threshold = tanh.input[0], cls().threshold
            # PyTorch's newer exporter spells out Softplus's threshold, as `expand` does.
            where = source.producer(inner, "Where")
            above = where and source.producer(where.input[0], "Greater")
            limit = source.constant(above.input[1]) if above else None
            if where and above and limit is not None and limit.size == 1:
                if not where.input[1] == above.input[0] == x:
                    continue
                inner, threshold = where.input[2], limit.item()
            if _softplus_input(inner, source) == x:
                return cls(threshold=threshold).write(graph, x)
        return None


def _softplus_input(name: str, source: Reader) -> str | None:
    """Models from TensorFlow spell it as log(1 + exp(x))."""
    if softplus := source.producer(name, "Softplus"):
        return softplus.input[0]
    log = source.producer(name, "Log")
    add = log and source.producer(log.input[0], "Add")
    for term, other in either_order(add) if add else ():
        exp, one = source.producer(term, "Exp"), source.constant(other)
        if exp and one is not None and one.size == 1 and one.item() == 1:
            return exp.input[0]
    return None
