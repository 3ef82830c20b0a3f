"""The evidence by which a file is recognised. Its name is not part of that."""

import ast
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto

from yoloserve.plugins.graphs import Writer

from ...errors import ModelError
from ...graph.network import Network
from ...graph.outputs import Output
from ...graph.quantised import dequantised, is_quantised
from ...graph.run import run_once
from ...graph.simplify import computed_constants, fold_into_convolutions, pictured_tensors

STRIDES = (4, 8, 16, 32, 64)
SELECTING = {"TopK", "ArgMax", "NonMaxSuppression"}  # a graph with these picks its own detections
MAX_METADATA = 4 << 20  # characters of one value


@dataclass(frozen=True)
class Reading:
    """Nodes to put behind a file's graph, and what the network then ends in."""

    graph: Writer
    output: Output

    @property
    def sources(self) -> list[str]:
        """It reads no tensor of the file but those among these."""
        return [*self.output.tensors, *(name for node in self.graph.nodes for name in node.input)]

    def behind(self, network: Network) -> Network:
        return network.extended(self.graph, self.output.tensors)


class Metadata:
    """Ultralytics stores each value as Python's text for it. That is parsed, and never run."""

    def __init__(self, path: Path, texts: Mapping[str, str]) -> None:
        self._path = path
        self.texts = texts

    def value(self, key: str) -> Any:
        """None for one that is missing, or is no plain literal."""
        text = self.texts.get(key, "")
        try:
            return ast.literal_eval(text.strip()) if len(text) <= MAX_METADATA else None
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None

    @property
    def is_ultralytics(self) -> bool:
        return self.texts.get("author") == "Ultralytics" or {"task", "imgsz"} <= self.texts.keys()

    def labels(self) -> tuple[str, ...]:
        """Empty if the file has none."""
        if "names" not in self.texts:
            return ()
        names = self.value("names")
        if isinstance(names, dict):
            numbered = {str(number): label for number, label in names.items()}
            names = [numbered.get(str(number)) for number in range(len(names))]
        if not isinstance(names, list | tuple) or not all(isinstance(n, str | int) for n in names):
            raise ModelError(
                f"{self._path}: `names` in its metadata is not a list of labels, nor a mapping to "
                "them from 0, 1, 2 and so on. Export the model again."
            )
        # A literal can spell half of a surrogate pair, which no reply or file could hold.
        return tuple(str(name).encode(errors="replace").decode() for name in names)


def in_floating_point(network: Network) -> tuple[Network, dict[str, float]]:
    """With the steps to which a quantised file rounds its tensors."""
    network, steps = dequantised(network) if is_quantised(network) else (network, {})
    return fold_into_convolutions(network), steps


class ForeignFile:
    """Exporters often declare no shapes, or wrong ones, so this runs the graph on a picture."""

    def __init__(
        self,
        path: Path,
        metadata: Metadata,
        producer: str,
        original: Network,
        channels_last: bool,
        cfg: Path | None,
    ) -> None:
        """`original` has a fixed batch and size."""
        network, self.steps = in_floating_point(original)
        self.is_quantised = is_quantised(original)
        self._taken = [*original.names(), *network.names()]
        self.path, self.metadata, self.producer = path, metadata, producer
        self.network, self.channels_last, self.cfg = network, channels_last, cfg
        self.height, self.width = network.shape[1:3] if channels_last else network.shape[2:]
        self.labels = metadata.labels()
        self.operators = {node.op_type for node in network.nodes}
        self._producers = {name: node for node in network.nodes for name in node.output}
        self._pictured = pictured_tensors(network)

        ending = list(self.ending(network.outputs))
        last = [node.output[0] for node in ending if self._is_layer(node)]
        self.joins = [node for node in ending if node.op_type == "Concat"]
        wanted = [*network.outputs, *last, *(node.output[0] for node in self.joins)]
        wanted = list(dict.fromkeys([*wanted, *computed_constants(network)]))
        self.pictures = self.picture(seed=0).repeat(network.shape[0], axis=0)
        self.values = run_once(replace(network, outputs=wanted), self.pictures)
        self.outputs = {name: self.values[name].shape for name in network.outputs}

    def maps_behind(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Those of the last convolutions, in the order in which these tensors list them."""
        last = (node.output[0] for node in self.ending(names) if self._is_layer(node))
        return {name: self.values[name][0] for name in last if self.values[name].ndim == 4}

    def writer(self) -> Writer:
        return Writer(self._taken)

    def picture(self, seed: int) -> np.ndarray:
        """A batch of one, with blocks of random colours."""
        channels = self.network.shape[3 if self.channels_last else 1]
        blocks = np.random.RandomState(seed).rand(1, channels, 12, 12).astype(np.float32)
        rows, columns = (np.arange(side) * 12 // side for side in (self.height, self.width))
        planes = blocks[:, :, rows][..., columns]
        return np.ascontiguousarray(planes.transpose(0, 2, 3, 1) if self.channels_last else planes)

    def ending(self, names: Sequence[str]) -> Iterator[NodeProto]:
        """The nodes that lead to these tensors, back to the last convolutions. Depth first."""
        waiting, seen = list(reversed(names)), set()
        while waiting:
            node = self._producers.get(name := waiting.pop())
            if node is not None and name in self._pictured and node.output[0] not in seen:
                seen.add(node.output[0])
                yield node
                if not self._is_layer(node):
                    waiting += reversed(node.input)

    def _is_layer(self, node: NodeProto) -> bool:
        """Whether it is a convolution, other than the one that takes the mean of a box's bins."""
        if node.op_type != "Conv":
            return False
        before = self._producers.get(node.input[0])
        while before is not None and before.op_type in ("Transpose", "Cast", "Reshape"):
            before = self._producers.get(before.input[0])
        return before is None or before.op_type != "Softmax"

    def evaluate(self, graph: Writer, names: Sequence[str]) -> list[np.ndarray]:
        """What new nodes give for the picture. They may read any of `values`."""
        new = Network([], self.values, "unused", (1,), [], self.network.opsets)
        new = new.extended(graph, [name for name in names if name not in self.values])
        made = run_once(new, np.zeros(1, np.float32)) if new.outputs else {}
        return [(self.values | made)[name] for name in names]

    def predictions(self, reading: Reading) -> np.ndarray:
        """For the picture."""
        graph = deepcopy(reading.graph)
        heads = self.evaluate(graph, reading.output.write(graph))
        return np.concatenate([head[0].reshape(-1, 5 + reading.output.classes) for head in heads])

    @property
    def selects(self) -> bool:
        return not SELECTING.isdisjoint(self.operators)

    def cells(self, strides: Iterable[int]) -> int:
        return sum(math.ceil(self.height / one) * math.ceil(self.width / one) for one in strides)

    def counts_boxes(self, size: int, other: int, anchors: int = 1) -> bool:
        """Whether an axis of that size has `anchors` for each cell of some usual strides.

        It must be longer than the `other` axis, as a number of classes can be such a size too.
        """
        runs = (STRIDES[start:end] for end in range(len(STRIDES) + 1) for start in range(end))
        return size > other and any(size == anchors * self.cells(run) for run in runs)

    def __str__(self) -> str:
        return f"{self.path} gives {listed(self.outputs)}"


def listed(shapes: Mapping[str, Sequence[int]]) -> str:
    described = (
        f"{name} ({' x '.join(str(size) if size >= 0 else '?' for size in shape) or '?'})"
        for name, shape in shapes.items()
    )
    return ", ".join(described) or "nothing"
