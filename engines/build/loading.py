"""From a model to runners on a GPU: what the service calls of the build."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from yoloserve.plugins.cuda import Gpu
from yoloserve.plugins.errors import OutOfGpuMemory

from ..backends.fused.runner import FusedRunner, LoadedProgram
from ..backends.runner import GpuRunner
from ..backends.tensorrt.engine import Engine
from ..backends.tensorrt.runner import TensorRtRunner
from ..fallbacks import Fallbacks
from ..loaders.engine_file import Bundle
from ..model import Model
from ..options import GpuBackend, Options, Precision
from .cache import load_or_build, recipe_for

# Each new process, such as a replaced worker, must not repeat a build that has failed.
RETRY_SECONDS = 3600
HEADROOM = 512 << 20  # of the GPU's memory, for the pictures, the decoder and the CUDA graphs


@dataclass(frozen=True)
class Loaded:
    runners: list[GpuRunner]  # the caller closes them
    precision: Precision
    plugins: tuple[str, ...]


def prepare_engine(
    model: Model,
    options: Options,
    target: Gpu | str,
    fallbacks: Fallbacks,
    retry_after: float = 0,
    backend: GpuBackend = "tensorrt",
) -> Bundle:
    """The engine from the cache, built if need be. It takes no GPU memory in this process.

    `target` is the GPU at hand, or a compute capability to build for ahead of time.
    """
    bundle = load_or_build(
        model,
        recipe_for(model, options, target, backend),
        gpu_memory=target.memory if isinstance(target, Gpu) else None,
        retry_after=retry_after,
    )
    setbacks = bundle.manifest.setbacks
    for kind in dict.fromkeys(setback.kind for setback in setbacks):
        fallbacks.report(kind, "; then ".join(s.reason for s in setbacks if s.kind == kind))
    return bundle


def load_runners(
    model: Model,
    options: Options,
    gpu: Gpu,
    count: int,
    fallbacks: Fallbacks,
    backend: GpuBackend = "tensorrt",
) -> Loaded:
    """`count` runners that share one engine, with the largest batch that there is memory for."""
    bundle = prepare_engine(
        model, options, gpu, fallbacks, retry_after=RETRY_SECONDS, backend=backend
    )
    manifest = bundle.manifest
    for largest in reversed(manifest.batches):
        headroom = HEADROOM if largest > manifest.batches[0] else 0
        try:
            runners = _open_runners(model, bundle.up_to(largest), gpu, count, headroom)
        except OutOfGpuMemory:
            runners = []
        if runners:
            if largest < manifest.batches[-1]:
                fallbacks.report(
                    "smaller_batch",
                    f"the largest batch is {largest} and not {manifest.batches[-1]}, as the GPU "
                    "has too little free memory",
                )
            return Loaded(runners, manifest.precision, manifest.plugins)
        gc.collect()  # the failed try's plans hold their memory until its traceback is collected
    raise OutOfGpuMemory(
        f"{model.name}: the GPU is out of memory, even for a batch of {manifest.batches[0]}. See "
        "what nvidia-smi shows, serve fewer models or --replicas, or use --backend cpu."
    )


def _load(model: Model, bundle: Bundle, gpu: Gpu) -> Callable[[], GpuRunner]:
    """Put the engine on the GPU. Gives the function that makes a runner of it."""
    manifest = bundle.manifest
    if manifest.recipe.backend == "fused":
        program = LoadedProgram.from_members(gpu, bundle.members, manifest.batches)
        return partial(FusedRunner, program, model.output.heads)
    assert manifest.outputs  # only format 1 lacks them, and the cache holds none
    engine = Engine(gpu, bundle.members, manifest.outputs, holds_plugins=bool(manifest.plugins))
    return partial(TensorRtRunner, engine, model.output.heads, len(model.labels))


def _open_runners(
    model: Model, bundle: Bundle, gpu: Gpu, count: int, headroom: int
) -> list[GpuRunner]:
    new_runner = _load(model, bundle, gpu)
    with ExitStack() as opened:
        runners: list[GpuRunner] = [opened.enter_context(new_runner()) for _ in range(count)]
        for runner in runners:
            for batch in runner.batch_sizes:  # kernels take their memory at first use
                runner.enqueue(batch)
            runner.stream.wait()
        if gpu.free_memory() < headroom:
            raise OutOfGpuMemory("the GPU has no memory left for pictures")
        opened.pop_all()
    return runners
