"""The child process that builds one plan and tries it.

TensorRT can abort, and a bad kernel spoils a CUDA context for good. Here neither harms the server.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from pydantic import BaseModel

from yoloserve.plugins import cuda, register
from yoloserve.plugins.errors import Error
from yoloserve.plugins.graphs import Writer
from yoloserve.plugins.layers.library import LAYERS
from yoloserve.plugins.layers.mish import Mish
from yoloserve.plugins.trt import is_rtx, tensorrt

from ..backends.tensorrt.engine import Engine, trt_logger
from ..backends.tensorrt.runner import TensorRtRunner
from ..errors import EngineError
from ..graph.network import Network
from ..graph.tuning import keep_convolutions
from ..model import Head
from .comparison import disagreement

GRAPH, PROBE = "graph.onnx", "probe.npz"
RUNS = 3  # a race does not show every time


class Job(BaseModel):
    folder: Path  # holds the graph or a ready plan, and the probe; takes the results
    batch: int
    heads: tuple[Head, ...]
    plugins: tuple[str, ...]  # those in the graph or the ready plan
    tune: bool
    capability: str  # to build for ahead of time; empty for the GPU at hand


class Report(BaseModel):
    plugins: tuple[str, ...]
    error: float | None


def parse(graph: onnx.ModelProto) -> tuple[Any, Any, Any]:
    """The builder, the network, and the parser, which owns the network's weights."""
    trt = tensorrt()
    builder = trt.Builder(trt_logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, trt_logger())
    if not parser.parse(graph.SerializeToString()):
        faults = (parser.get_error(i).desc() for i in range(parser.num_errors))
        raise EngineError(f"TensorRT cannot read the graph: {'; '.join(faults)}")
    return builder, network, parser


def try_a_plugin() -> None:
    """Raises if this TensorRT has no plugins. Its registry does not tell: only its parser does."""
    register()
    graph = Writer()
    output = Mish().write(graph, "x")
    parse(Network(graph.nodes, {}, "x", (1, 8), [output]).to_onnx())


def build_plan(graph: onnx.ModelProto, capability: str) -> tuple[bytes, tuple[str, ...]]:
    """The plan, and the types of the plugin layers that TensorRT made for it."""
    trt = tensorrt()
    builder, network, _parser = parse(graph)
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # FP32 is asked for when every digit matters
    if is_rtx():
        name = f"SM{capability.replace('.', '')}" if capability else "CURRENT"
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, name), 0)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise EngineError("TensorRT could not build the engine")
    found = set()
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.type == trt.LayerType.PLUGIN_V3:
            layer.__class__ = trt.IPluginV3Layer
            found.add(
                layer.plugin.get_capability_interface(trt.PluginCapabilityType.CORE).plugin_name
            )
    return bytes(plan), tuple(name for name in LAYERS if name in found)


def work(job: Job) -> Report:
    gpu = None if job.capability else cuda.gpus()[0]
    if gpu:
        gpu.activate()
    if job.plugins:
        register()
    path, plugins = job.folder / f"{job.batch}.plan", job.plugins
    if not path.exists():
        graph = onnx.load(job.folder / GRAPH)
        graph.graph.input[0].type.tensor_type.shape.dim[0].dim_value = job.batch
        if job.tune and is_rtx() and job.batch >= 8:
            keep_convolutions(graph.graph)
        plan, plugins = build_plan(graph, job.capability)
        path.write_bytes(plan)
    if gpu is None:
        return Report(plugins=plugins, error=None)

    engine = Engine(gpu, {path.name: path.read_bytes()}, bool(plugins))
    pictures, *expected = np.load(job.folder / PROBE).values()
    runner = TensorRtRunner(engine, job.heads, classes=expected[-1].shape[-1] - 5)
    pictures = pictures[np.arange(job.batch) % len(pictures)]
    error = 0.0
    for _ in range(RUNS):
        rows = runner.run(pictures)
        error = max(error, disagreement([*runner.raw_outputs(pictures), rows], expected))
    if (compiled := engine.plans[job.batch].compiled) is not None:
        path.with_suffix(".kernels").write_bytes(bytes(compiled.serialize()))
    return Report(plugins=plugins, error=min(error, 1e9))


if __name__ == "__main__":
    job = Job.model_validate_json(sys.stdin.read())
    try:
        (job.folder / f"{job.batch}.json").write_text(work(job).model_dump_json())
    except Error as error:
        sys.exit(str(error))
