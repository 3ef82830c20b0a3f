"""From an ONNX graph to a TensorRT plan. TensorRT can abort, so call this in a child process."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx

from yoloserve.plugins.layers.library import LAYERS
from yoloserve.plugins.trt import is_rtx, tensorrt

from ...errors import EngineError
from ...graph.tuning import keep_convolutions
from .engine import trt_logger

KEEP_CONVOLUTIONS_FROM = 8  # the batch size from which that rewrite pays


@dataclass(frozen=True)
class Parsed:
    builder: Any  # Builder
    network: Any  # INetworkDefinition
    parser: Any  # OnnxParser, which owns the network's weights


@dataclass(frozen=True)
class BuiltPlan:
    data: bytes
    plugins: tuple[str, ...]  # the types of the plugin layers that TensorRT made for it


def parse(graph: onnx.ModelProto) -> Parsed:
    trt = tensorrt()
    builder = trt.Builder(trt_logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, trt_logger())
    if not parser.parse(graph.SerializeToString()):
        faults = (parser.get_error(index).desc() for index in range(parser.num_errors))
        raise EngineError(f"TensorRT cannot read the graph: {'; '.join(faults)}")
    return Parsed(builder, network, parser)


def build_plan(
    graph: onnx.ModelProto, batch: int, *, tune: bool = False, capability: str = ""
) -> BuiltPlan:
    """It changes `graph`. `capability`, such as 8.9, is for a GPU other than the one at hand."""
    trt = tensorrt()
    graph.graph.input[0].type.tensor_type.shape.dim[0].dim_value = batch
    if tune and is_rtx() and batch >= KEEP_CONVOLUTIONS_FROM:
        keep_convolutions(graph.graph)
    parsed = parse(graph)
    config = parsed.builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # FP32 is asked for when every digit matters
    if is_rtx():
        # Otherwise it may allocate memory while it runs, which a CUDA graph cannot record.
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
        name = f"SM{capability.replace('.', '')}" if capability else "CURRENT"
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, name), 0)
    plan = parsed.builder.build_serialized_network(parsed.network, config)
    if plan is None:
        raise EngineError("TensorRT could not build the engine")
    return BuiltPlan(bytes(plan), _plugins_in(parsed.network))


def _plugins_in(network: Any) -> tuple[str, ...]:
    trt, found = tensorrt(), set()
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        if layer.type == trt.LayerType.PLUGIN_V3:
            layer.__class__ = trt.IPluginV3Layer  # TensorRT's documented way to cast a layer
            core = layer.plugin.get_capability_interface(trt.PluginCapabilityType.CORE)
            found.add(core.plugin_name)
    return tuple(name for name in LAYERS if name in found)


def tensorrt_version() -> str:
    return f"{'RTX ' if is_rtx() else ''}{tensorrt().__version__}"


def can_share_gpu() -> bool:
    """Standard TensorRT times its kernels while it builds, so it needs the GPU to itself."""
    return is_rtx()


def check_capability(capability: str) -> None:
    """Raises unless plans can be built ahead of time for GPUs of that compute capability."""
    names = tensorrt().ComputeCapability.__members__ if is_rtx() else ()
    digits = (name.removeprefix("SM") for name in names if name.startswith("SM"))
    known = sorted((f"{number[:-1]}.{number[-1]}" for number in digits), key=float)
    if capability not in known:
        advice = f"choose from {', '.join(known)}" if known else "that needs the extra `rtx`"
        raise EngineError(f"cannot build for compute capability {capability}: {advice}")


def child_environment(folder: Path) -> dict[str, str]:
    """TensorRT-RTX aborts on a plugin unless it finds its library by the unversioned name.

    So this makes a link of that name in `folder`, and gives variables that lead there.
    """
    package = find_spec("tensorrt_rtx_libs")
    if not package or not package.origin:
        return dict(os.environ)
    link = folder / "libtensorrt_rtx.so"
    link.unlink(missing_ok=True)
    link.symlink_to(next(Path(package.origin).parent.glob("libtensorrt_rtx.so.*")))
    search_path = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(search_path)}
