"""An ONNX graph in a form that is cheap to rewrite: its weights stay NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from yoloserve.plugins.graphs import OPSET, Writer
from yoloserve.plugins.layers.layer import NAMESPACE


@dataclass(frozen=True)
class Network:
    nodes: Sequence[NodeProto]
    constants: Mapping[str, np.ndarray]
    input: str
    shape: tuple[int, ...]  # of the input, with -1 for a dynamic batch
    outputs: Sequence[str]
    opsets: Mapping[str, int] = field(default_factory=lambda: {"": OPSET})
    halves: frozenset[str] = frozenset()  # the tensors that `to_half` has made FP16

    def writer(self) -> Writer:
        made = (name for node in self.nodes for name in (node.name, *node.output))
        return Writer([self.input, *self.constants, *made])

    def extended(self, graph: Writer, outputs: Sequence[str]) -> "Network":
        return self.remade([*self.nodes, *graph.nodes], graph, outputs)

    def rewritten(self, rule: Callable[[NodeProto, Writer], object]) -> "Network":
        """Offer each node to `rule`, which either writes its replacement and says so, or passes."""
        graph = self.writer()
        for node in self.nodes:
            if not rule(node, graph):
                graph.nodes.append(node)
        return self.remade(graph.nodes, graph, self.outputs)

    def remade(
        self, nodes: Sequence[NodeProto], graph: Writer, outputs: Sequence[str]
    ) -> "Network":
        """Keeps only what the outputs depend on."""
        needed, kept = set(outputs), []
        for node in reversed(nodes):
            if needed.intersection(node.output):
                needed.update(inputs_of(node))
                needed.discard("")
                kept.append(node)
        constants = {k: v for k, v in {**self.constants, **graph.constants}.items() if k in needed}
        return replace(self, nodes=kept[::-1], constants=constants, outputs=outputs)

    def to_onnx(self, shapes: Mapping[str, Sequence[int]] | None = None) -> ModelProto:
        """`shapes` are those of the outputs, where they are to be declared."""
        shapes = {self.input: self.shape, **(shapes or {})}
        values = [
            helper.make_tensor_value_info(
                name,
                TensorProto.FLOAT16 if name in self.halves else TensorProto.FLOAT,
                ["batch" if size < 0 else size for size in shapes[name]]
                if name in shapes
                else None,
            )
            for name in (self.input, *self.outputs)
        ]
        domains = {"", *(node.domain for node in self.nodes)}
        versions = {NAMESPACE: 1, **self.opsets}
        opsets = [helper.make_opsetid(name, versions[name]) for name in sorted(domains)]
        model = helper.make_model(
            helper.make_graph(self.nodes, "detector", values[:1], values[1:]),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            producer_name="yoloserve",
        )
        for name, value in self.constants.items():
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model


def inputs_of(node: NodeProto) -> Iterator[str]:
    """Including what the bodies of an If or a Loop read."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from inputs_of(inner)
