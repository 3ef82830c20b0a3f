"""Is a layer between two convolutions faster as a plugin or as its expansion?

    python -m tools.bench_placement

A plugin cuts the graph in two and takes its tensors channels first. Two engines with our kernel
between them do the same, and run on a TensorRT that has no plugins.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from yoloserve.engines.backends.tensorrt.builder import build_plan
from yoloserve.engines.backends.tensorrt.engine import Engine
from yoloserve.engines.backends.tensorrt.runner import TensorRtRunner
from yoloserve.engines.graph.lowering import expand, rational_mish
from yoloserve.engines.graph.network import Network
from yoloserve.engines.graph.precision import to_half
from yoloserve.engines.model import Outputs
from yoloserve.plugins import cuda
from yoloserve.plugins.graphs import Writer
from yoloserve.plugins.layers.group_norm import GroupNorm
from yoloserve.plugins.layers.instance_norm import InstanceNorm
from yoloserve.plugins.layers.layer import Layer
from yoloserve.plugins.layers.mish import Mish

BATCH, CHANNELS = 8, 128
SHAPE = (BATCH, CHANNELS, 76, 76)
ONES = np.ones(CHANNELS, np.float32)
REPEATS = 200


def runner(gpu: cuda.Gpu, layer: Layer | None) -> TensorRtRunner:
    """A convolution; with a layer, that layer and a second convolution too."""
    graph, random = Writer(["x"]), np.random.default_rng(0)
    kernel = random.normal(0, 0.03, (CHANNELS, CHANNELS, 3, 3)).astype(np.float32)
    x = graph.op("Conv", "x", kernel, ONES, pads=[1] * 4)
    if layer:
        x = layer.write(graph, x, *[ONES] * (layer.num_inputs - 1))
        x = graph.op("Conv", x, kernel, ONES, pads=[1] * 4)
    network = to_half(Network(graph.nodes, graph.constants, "x", SHAPE, [x]), [])
    plan = build_plan(rational_mish(expand(network)).to_onnx(), BATCH)
    outputs = Outputs(raw=tuple(network.outputs))
    engine = Engine(gpu, {f"{BATCH}.plan": plan.data}, outputs, holds_plugins=False)
    return TensorRtRunner(engine, heads=(), classes=0)


def microseconds(stream: cuda.Stream, work: Callable[[], None]) -> float:
    graph, started = stream.capture(work), time.perf_counter()
    for _ in range(REPEATS):
        graph.launch()
    stream.wait()
    return 1e6 * (time.perf_counter() - started) / REPEATS


def main() -> None:
    gpu = cuda.gpus()[0]
    gpu.activate()
    conv = runner(gpu, None)
    x, y = (cuda.to_device(np.random.default_rng(0).random(SHAPE).astype("f2")) for _ in range(2))
    ones, workspace = cuda.to_device(ONES.astype("f2")), conv.stream.empty((1 << 16,), np.uint8)
    print("| Layer | Expansion, µs | Plugin, µs |\n| --- | ---: | ---: |")
    for layer in (Mish(), InstanceNorm(scales=ONES, bias=ONES), GroupNorm(num_groups=32)):
        whole = runner(gpu, layer)
        for each in (whole, conv):
            cuda.copy(each.input.address, x.address, x.nbytes, each.stream.handle)

        def cut(layer: Layer = layer) -> None:
            conv.enqueue(BATCH)
            layer.enqueue(
                [x, ones, ones][: layer.num_inputs], y, workspace.address, conv.stream.handle
            )
            conv.enqueue(BATCH)

        fused = microseconds(whole.stream, partial(whole.enqueue, BATCH))
        print(f"| {type(layer).__name__} | {fused:.0f} | {microseconds(conv.stream, cut):.0f} |")


if __name__ == "__main__":
    main()
