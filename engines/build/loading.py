"""From a model to runners on a GPU: the one call that the service makes of the build."""

from contextlib import ExitStack
from dataclasses import dataclass

from yoloserve.plugins.cuda import Gpu

from ..backends.runner import GpuRunner
from ..backends.tensorrt.engine import Engine
from ..backends.tensorrt.runner import TensorRtRunner
from ..fallbacks import Fallbacks
from ..model import Model
from ..options import Options, Precision
from .cache import load_or_build, recipe_for


@dataclass(frozen=True)
class Loaded:
    runners: list[GpuRunner]  # the caller closes them
    precision: Precision
    plugins: tuple[str, ...]


def load_runners(
    model: Model, options: Options, gpu: Gpu, count: int, fallbacks: Fallbacks
) -> Loaded:
    """`count` runners that share one engine, which is built if the cache lacks it."""
    manifest, members = load_or_build(model, recipe_for(model, options, gpu))
    engine = Engine(gpu, members, holds_plugins=bool(manifest.plugins))
    with ExitStack() as opened:
        runners: list[GpuRunner] = [
            opened.enter_context(TensorRtRunner(engine, model.heads, len(model.labels)))
            for _ in range(count)
        ]
        opened.pop_all()
    return Loaded(runners, manifest.precision, manifest.plugins)
