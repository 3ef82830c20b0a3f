"""An ONNX graph in a form that is cheap to rewrite: its weights stay NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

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
        """For new nodes, whose names must differ from all that are here."""
        return Writer(self.names())

    def names(self) -> list[str]:
        made = (name for node in self.nodes for name in (node.name, *node.output))
        return [self.input, *self.constants, *made]

    def extended(self, graph: Writer, outputs: Sequence[str]) -> "Network":
        """With the writer's nodes behind its own."""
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
        known = {**self.constants, **graph.constants}
        constants = {name: value for name, value in known.items() if name in needed}
        return replace(self, nodes=kept[::-1], constants=constants, outputs=outputs)

    def to_onnx(self, shapes: Mapping[str, Sequence[int]] | None = None) -> ModelProto:
        """`shapes` are those of the outputs, where they are to be declared."""
        shapes = shapes or {}
        image = self._declare(self.input, self.shape)
        outputs = [self._declare(name, shapes.get(name)) for name in self.outputs]
        domains = {"", *(node.domain for node in self.nodes)}
        versions = {NAMESPACE: 1, **self.opsets}
        opsets = [helper.make_opsetid(name, versions[name]) for name in sorted(domains)]
        model = helper.make_model(
            helper.make_graph(self.nodes, "detector", [image], outputs),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            producer_name="yoloserve",
        )
        for name, value in self.constants.items():
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model

    def _declare(self, name: str, shape: Sequence[int] | None) -> ValueInfoProto:
        kind = TensorProto.FLOAT16 if name in self.halves else TensorProto.FLOAT
        sizes = None if shape is None else ["batch" if size < 0 else size for size in shape]
        return helper.make_tensor_value_info(name, kind, sizes)


def inputs_of(node: NodeProto) -> Iterator[str]:
    """Including what the bodies of an If or a Loop read."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from inputs_of(inner)
