"""The CPU backend: ONNX Runtime.

Much of this file keeps a model small in memory. Left alone, each session would hold its weights
twice, once as the bytes that it was made from, and an arena as large as its busiest moment.
"""

import ctypes
import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from yoloserve.plugins.graphs import Writer

from ..errors import EngineError
from ..graph.integer import with_integer_operators
from ..graph.lowering import expand, rational_mish, with_predictions
from ..graph.network import Network
from ..graph.outputs import PREDICTIONS
from ..graph.runtime import runtime
from ..graph.winograd import shareable_weights, winograd
from ..model import Model
from .runner import Runner

# malloc maps a block of this size on its own, and so unmaps it when it is freed. Smaller ones stay
# in the heap of the thread that asked. Only the pages that are used take memory.
ARENA_STEP = 64 << 20


@dataclass(frozen=True)
class CpuGraph:
    """A network as ONNX Runtime gets it. Sessions that are made from one share most weights."""

    serialized: bytes
    shared: dict[str, np.ndarray]  # weights that are inputs, as a session copies any constant
    input: str
    batch: int
    outputs: Sequence[str]

    @classmethod
    def of(cls, network: Network, is_int8: bool = False) -> "CpuGraph":
        batch = max(1, network.shape[0])
        network = replace(network, shape=(batch, *network.shape[1:]))
        if is_int8:
            network = with_integer_operators(network, unsigned_weights=lacks_vnni())
        network = winograd(rational_mish(expand(network)))
        shared = shareable_weights(network)
        own = {name: value for name, value in network.constants.items() if name not in shared}
        proto = replace(network, constants=own).to_onnx()
        for name, value in shared.items():
            declared = helper.make_tensor_value_info(name, TensorProto.FLOAT, value.shape)
            proto.graph.input.append(declared)
        return cls(proto.SerializeToString(), shared, network.input, batch, network.outputs)


class Session:
    """Runs a graph on any number of pictures, from any number of threads."""

    def __init__(self, graph: CpuGraph, threads: int) -> None:
        self._input = graph.input
        self._batch = graph.batch
        self._shared = graph.shared
        # A session that is given bytes keeps them for good, so it gets a file.
        try:
            with tempfile.TemporaryDirectory(prefix="yoloserve-") as folder:
                (file := Path(folder, "graph.onnx")).write_bytes(graph.serialized)
                self._session = _open_session(file, threads)
        except OSError as error:
            raise EngineError(
                f"cannot write the model to the temporary folder: {error.strerror or error}. "
                "Free some space there, or set TMPDIR to another folder."
            ) from error

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> list[np.ndarray]:
        """One at a time, to stay in the cache. A fixed batch is filled with copies."""
        if self._session is None:
            raise EngineError("the runner is closed")
        by_image = []
        for image in images:
            batch = np.ascontiguousarray(np.broadcast_to(image, (self._batch, *image.shape)))
            by_image.append(self._session.run(outputs, {self._input: batch, **self._shared}))
        by_output = zip(*by_image, strict=True)
        return [np.stack([batch[0] for batch in batches]) for batches in by_output]

    def close(self) -> None:
        self._session = None  # ONNX Runtime ends a session's threads with its last reference
        self._shared = {}
        release_memory()


class CpuRunner(Runner):
    def __init__(self, model: Model, threads: int, graph: CpuGraph | None = None) -> None:
        """Give several runners of a model one `graph`, from `graph_of`, to share its weights."""
        graph = graph or _graph_of_network(model)
        self._session = Session(graph, threads)
        self._entries = 5 + len(model.labels)
        self._raw = model.output.tensors
        self._predictions = [name for name in graph.outputs if name.startswith(PREDICTIONS)]

    def run(self, images: np.ndarray) -> np.ndarray:
        return self._joined(self._session.run(images, self._predictions))

    def outputs(self, images: np.ndarray) -> list[np.ndarray]:
        arrays, raw = self._session.run(images, [*self._raw, *self._predictions]), len(self._raw)
        return [*arrays[:raw], self._joined(arrays[raw:])]

    def _joined(self, heads: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([one.reshape(len(one), -1, self._entries) for one in heads], axis=1)

    def close(self) -> None:
        self._session.close()


def graph_of(model: Model) -> CpuGraph:
    """The one to serve. That of a file that another tool has quantised has no raw outputs."""
    return CpuGraph.of(model.quantised()) if model.quantised else _graph_of_network(model)


def _graph_of_network(model: Model) -> CpuGraph:
    return CpuGraph.of(with_predictions(model), is_int8=model.int8 is not None)


def lacks_vnni() -> bool:
    """Whether this is an x86 CPU without the instructions that make INT8 much faster than FP32.

    Only Linux says. Elsewhere they count as missing, which is slower and right on any CPU.
    """
    if platform.machine() not in ("x86_64", "AMD64"):
        return False
    return sys.platform != "linux" or "vnni" not in Path("/proc/cpuinfo").read_text()


def release_memory() -> None:
    """Give the system what the shared arena and malloc have kept of freed memory."""
    # The arena can be shrunk only at the end of a run, so this runs a graph of one node.
    graph = Writer()
    output = graph.op("Neg", "x")
    network = Network(graph.nodes, constants={}, input="x", shape=(1,), outputs=[output])
    shrink = runtime().RunOptions()
    shrink.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session = _open_session(network.to_onnx().SerializeToString(), threads=1)
    session.run(None, {"x": np.zeros(1, np.float32)}, shrink)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _open_session(graph: Path | bytes, threads: int) -> Any:
    _register_shared_arena(os.getpid())
    options = runtime().SessionOptions()
    options.intra_op_num_threads = threads  # once this is set, no thread is pinned to a core
    options.log_severity_level = 4  # errors arrive as exceptions
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.use_env_allocators", "1")
    # Without VNNI, the usual INT8 kernels add pairs of products in 16 bits, which can overflow.
    # With it they cannot, and the careful kernels would halve the speed. This setting is for files
    # that other tools have quantised, as our own graphs come with the right kind of weights.
    options.add_session_config_entry("session.x64quantprecision", "1" if lacks_vnni() else "0")
    # Weights stay out of the arena, where they would pin the space round them.
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    return runtime().InferenceSession(graph, options, ["CPUExecutionProvider"])


@cache
def _register_shared_arena(process: int) -> None:
    """One arena holds the feature maps of all our sessions. Other sessions do not use it.

    A forked process registers its own, as another thread may have held the parent's locked.
    """
    onnxruntime = runtime()
    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
    growth = {
        "initial_growth_chunk_size_bytes": ARENA_STEP,
        "max_power_of_two_extend_bytes": ARENA_STEP,
    }
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg(growth))
