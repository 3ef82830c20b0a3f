"""The network alone, replayed from CUDA graphs, with the photo as every picture."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Barrier, Lock

import numpy as np
import onnx

from yoloserve.engines.backends.fused.runner import FusedRunner
from yoloserve.engines.backends.runner import GpuRunner
from yoloserve.engines.backends.tensorrt.builder import build_plan
from yoloserve.engines.backends.tensorrt.engine import Engine
from yoloserve.engines.backends.tensorrt.runner import TensorRtRunner
from yoloserve.engines.build.loading import load_runners, prepare_engine
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.graph.lowering import expand
from yoloserve.engines.graph.network import Network
from yoloserve.engines.graph.precision import to_half
from yoloserve.engines.graph.simplify import for_any_batch
from yoloserve.engines.loaders.onnx.importer import import_network
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.model import Model, Outputs
from yoloserve.engines.options import Options
from yoloserve.plugins import cuda
from yoloserve.service.imaging.decode import open_image
from yoloserve.service.imaging.resize import to_input

PREPARE_SECONDS = 3600


@dataclass(frozen=True)
class Replay:
    launch: Callable[[], object]
    wait: Callable[[], object]


def pytorch(model: Model, images: np.ndarray) -> list[Replay]:
    import torch

    from tools.darknet_torch import Darknet

    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    cfg, weights = model.files
    layout = {"device": "cuda", "dtype": torch.half, "memory_format": torch.channels_last}
    module = Darknet(cfg).load_weights(weights).eval().fold_batch_norm().to(**layout)
    run, x = torch.compile(module), torch.from_numpy(images).to(**layout)
    for _ in range(3):
        run(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = run(x)
    return [Replay(lambda held=(run, x, outputs): graph.replay(), torch.cuda.synchronize)]


def plain_engine(network: Network, heads: list[str], batch: int) -> Engine:
    """TensorRT on the standard ONNX graph, with none of our tuning. It has only raw outputs."""
    gpu = cuda.gpus()[0]
    gpu.activate()
    network = expand(to_half(network, heads))
    members = {f"{batch}.plan": build_plan(network.to_onnx(), batch).data}
    return Engine(gpu, members, Outputs(raw=tuple(network.outputs)), holds_plugins=False)


def plain_runner(network: Network, heads: list[str], batch: int) -> TensorRtRunner:
    return TensorRtRunner(plain_engine(network, heads, batch), heads=(), classes=0)


def replay_of(
    runner: GpuRunner, images: np.ndarray, enqueue: Callable[[int], None] | None = None
) -> Replay:
    runner.stream.upload(runner.input, images)
    graph = runner.stream.capture(partial(enqueue or runner.enqueue, len(images)))
    return Replay(lambda held=runner: graph.launch(), runner.stream.wait)


def plain_tensorrt(model: Model, images: np.ndarray) -> list[Replay]:
    return [replay_of(plain_runner(model.network(), model.output.tensors, len(images)), images)]


def exported_graph(model: Model) -> Network:
    """Its ONNX file's own graph, decoding and all, but for a batch of any size."""
    proto = onnx.load(model.files[0])
    outputs = [value.name for value in proto.graph.output]
    return for_any_batch(import_network(proto, outputs, (1, *model.input_shape)))


def tensorrt_on_the_file(model: Model, images: np.ndarray, streams: int) -> list[Replay]:
    network = exported_graph(model)
    engine = plain_engine(network, list(network.outputs), len(images))
    return [replay_of(TensorRtRunner(engine, (), 0), images) for _ in range(streams)]


def our_tensorrt(model: Model, images: np.ndarray, streams: int = 1) -> list[Replay]:
    gpu = cuda.gpus()[0]
    bundle = prepare_engine(model, Options(), gpu, Fallbacks(model.name))
    manifest, prefix = bundle.manifest, f"{len(images)}."
    members = {name: data for name, data in bundle.members.items() if name.startswith(prefix)}
    engine = Engine(gpu, members, manifest.outputs, holds_plugins=bool(manifest.plugins))
    runners = [TensorRtRunner(engine, (), len(model.labels)) for _ in range(streams)]
    return [replay_of(runner, images) for runner in runners]


def fused(
    model: Model,
    images: np.ndarray,
    streams: int = 1,
    decode: bool = False,
    max_batch: int | None = None,
) -> list[Replay]:
    """Up to the raw heads, where the peers end, or with YoloLayer to `decode` them too."""
    gpu, fallbacks = cuda.gpus()[0], Fallbacks(model.name)
    options, replays = Options(max_batch=max_batch), []
    for runner in load_runners(model, options, gpu, streams, fallbacks, backend="fused").runners:
        assert isinstance(runner, FusedRunner)
        replays.append(replay_of(runner, images, None if decode else runner.enqueue_network))
    return replays


@dataclass(frozen=True)
class Peer:
    name: str
    model: Path
    batch: int
    prepare: Callable[[Model, np.ndarray], list[Replay]]


def other_peers(cfg: Path) -> list[Peer]:
    return [
        *(Peer("torch.compile", cfg, batch, pytorch) for batch in (1, 32)),
        *(Peer("TensorRT on the plain graph", cfg, batch, plain_tensorrt) for batch in (1, 32)),
        *(Peer("our TensorRT engine, one stream", cfg, batch, our_tensorrt) for batch in (1, 16)),
        Peer("our TensorRT engine, two streams", cfg, 16, partial(our_tensorrt, streams=2)),
    ]


def fused_peers(name: str, model: Path) -> list[Peer]:
    return [
        *(Peer(f"{name}, one stream", model, batch, fused) for batch in (1, 16)),
        Peer(f"{name}, one stream, with YoloLayer", model, 16, partial(fused, decode=True)),
        Peer(f"{name}, two streams", model, 16, partial(fused, streams=2)),
    ]


def tune_fused(path: Path, max_batch: int | None = None) -> None:
    """Fill the cache while the GPU is idle. Tiles timed beside other peers would be ill chosen."""
    model, options = load_model(path), Options(max_batch=max_batch)
    prepare_engine(model, options, cuda.gpus()[0], Fallbacks(model.name), backend="fused")


def batch_of(photo: Path, model: Model, size: int) -> np.ndarray:
    image = to_input(open_image(photo.read_bytes()).decode(model.channels), model)
    return np.stack([image] * size)


def _measure(peer: Peer, photo: Path, seconds: float, ready: Barrier, turn: Lock) -> dict:
    try:
        model = load_model(peer.model)
        replays = peer.prepare(model, batch_of(photo, model, peer.batch))
    finally:
        ready.wait(PREPARE_SECONDS)
    with turn:
        rates = {"per_second": rate(replays, peer.batch, seconds)}
        if len(replays) > 1:
            rates["on_one_stream"] = rate(replays[:1], peer.batch, seconds)
        return rates


def rate(replays: list[Replay], batch: int, seconds: float) -> float:
    for length in (seconds / 10, seconds):  # the first round warms up
        started, images = time.perf_counter(), 0
        while time.perf_counter() < started + length:
            for replay in replays * 4:
                replay.launch()
                images += batch
            for replay in replays:
                replay.wait()
    return round(images / (time.perf_counter() - started), 1)


def measure_networks(peers: Sequence[Peer], photo: Path, seconds: float) -> list[dict]:
    """All compile side by side, in a process each. Then they take turns on an idle GPU."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(peers), context) as pool:
        ready, turn = manager.Barrier(len(peers)), manager.Lock()
        runs = [pool.submit(_measure, peer, photo, seconds, ready, turn) for peer in peers]
        results = []
        for peer, run in zip(peers, runs, strict=True):
            error = run.exception()
            outcome = {"error": repr(error)} if error else run.result()
            results.append({"peer": peer.name, "batch": peer.batch, **outcome})
        return results
