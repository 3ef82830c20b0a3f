"""Builds an engine in child processes, and steps down to a safer one when it fails."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx

from yoloserve.plugins.layers.group_norm import GroupNorm
from yoloserve.plugins.layers.library import LAYERS, layer_of
from yoloserve.plugins.layers.yolo import YoloLayer
from yoloserve.plugins.trt import is_rtx

from ..backends.onnxruntime import CpuRunner
from ..cores import available_cores
from ..errors import EngineError
from ..graph.lowering import expand, rational_mish, with_predictions
from ..graph.network import Network
from ..graph.precision import to_half
from ..graph.tuning import tuned
from ..loaders.engine_file import Manifest, Recipe
from ..model import Model
from ..options import Precision
from . import worker
from .comparison import LIMIT, probe_pictures

log = logging.getLogger(__name__)

BUILD_SECONDS = 3600
# The others lose more to broken fusion and changes of layout than their kernels gain.
FASTER_AS_PLUGINS = frozenset([YoloLayer.name, GroupNorm.name])


@dataclass(frozen=True)
class Attempt:
    precision: Precision
    keep: frozenset[str] = frozenset()  # the plugins that stay in the engine
    decode_outside_engine: bool = False  # our YoloLayer kernel follows the engine
    tune: bool = True

    def __str__(self) -> str:
        plugins = "with plugins" if self.keep else "without plugins"
        return f"{self.precision.upper()} {plugins}{'' if self.tune else ' or tuning'}"


@cache
def takes_plugins() -> bool:
    code = f"import {worker.__name__} as worker; worker.try_a_plugin()"
    with tempfile.TemporaryDirectory() as folder:
        command, environment = [sys.executable, "-P", "-c", code], _environment(Path(folder))
        return not subprocess.run(command, env=environment, capture_output=True).returncode


def attempts(model: Model, recipe: Recipe) -> list[Attempt]:
    outside = recipe.plugins == "auto" and bool(model.heads)
    # In FP32, TensorRT-RTX 1.6 gives a tuned graph a race, with other answers in each run.
    tune = recipe.precision == "fp16"
    # TensorRT can miscompile a rewritten graph, so the last two keep to the model's own.
    plain = [Attempt(recipe.precision, decode_outside_engine=outside, tune=tune)]
    plain += [
        Attempt(p, decode_outside_engine=outside, tune=False) for p in (recipe.precision, "fp32")
    ]
    if recipe.plugins == "all":
        if not takes_plugins():
            raise EngineError(
                f"TensorRT {recipe.tensorrt} takes no plugins. Use --plugins auto, or install "
                "the extra `tensorrt` or `rtx`."
            )
        plain.insert(0, Attempt(recipe.precision, frozenset(LAYERS), tune=tune))
    elif recipe.plugins == "auto" and takes_plugins():
        plain.insert(0, Attempt(recipe.precision, FASTER_AS_PLUGINS, tune=tune))
    return list(dict.fromkeys(plain))


def lower(model: Model, attempt: Attempt) -> Network:
    if attempt.tune:
        model = tuned(
            model, channels_last=attempt.decode_outside_engine or YoloLayer.name in attempt.keep
        )
    network = model.network() if attempt.decode_outside_engine else with_predictions(model)
    if attempt.precision == "fp16":
        network = to_half(network, [head.output for head in model.heads])
    return rational_mish(expand(network, attempt.keep))


def build(
    model: Model, recipe: Recipe, ready: tuple[Manifest, Mapping[str, bytes]] | None = None
) -> tuple[Manifest, dict[str, bytes]]:
    """The first attempt that builds and agrees with the CPU. `ready` plans are tried first."""
    with tempfile.TemporaryDirectory(prefix="yoloserve-build-") as name:
        folder = Path(name)
        if recipe.gpu:
            pictures, cpu = probe_pictures(model), CpuRunner(model, available_cores())
            np.savez(folder / worker.PROBE, pictures, *cpu.raw_outputs(pictures), cpu.run(pictures))
        if ready:
            for member, data in ready[1].items():
                if member in (f"{batch}.plan" for batch in recipe.batches):
                    (folder / member).write_bytes(data)
            try:
                return run_children(folder, model, recipe, ready[0].precision, ready[0].plugins)
            except EngineError as error:
                log.warning("%s: rebuilding, as the file's engine failed: %s", model.name, error)
        queue = attempts(model, recipe)
        while True:
            attempt = queue.pop(0)
            for stale in folder.glob("*.plan"):
                stale.unlink()
            network = lower(model, attempt)
            onnx.save(network.to_onnx(), folder / worker.GRAPH)
            plugins = tuple({node.op_type for node in network.nodes if layer_of(node)})
            try:
                return run_children(folder, model, recipe, attempt.precision, plugins, attempt.tune)
            except EngineError as error:
                demanded = recipe.plugins == "all" and not isinstance(error, Disagreement)
                if demanded or not queue:
                    raise EngineError(f"{model.name} in {attempt}: {error}") from None
                log.warning("%s in %s: %s. Trying %s.", model.name, attempt, error, queue[0])


class Disagreement(EngineError):
    """An engine ran, and gave other answers than the CPU."""


def run_children(
    folder: Path,
    model: Model,
    recipe: Recipe,
    precision: Precision,
    plugins: tuple[str, ...],
    tune: bool = False,
) -> tuple[Manifest, dict[str, bytes]]:
    environment = _environment(folder)

    def child(batch: int) -> worker.Report:
        job = worker.Job(
            folder=folder,
            batch=batch,
            heads=model.heads,
            plugins=plugins,
            tune=tune,
            capability="" if recipe.gpu else recipe.capability,
        )
        command = [sys.executable, "-P", "-m", worker.__name__]
        try:
            done = subprocess.run(
                command,
                input=job.model_dump_json(),
                env=environment,
                capture_output=True,
                text=True,
                timeout=BUILD_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise EngineError(f"the builder had not finished after {BUILD_SECONDS} s") from None
        if done.returncode:
            # Indented lines are the frames of a traceback.
            lines = [line[:400] for line in done.stderr.splitlines() if line[:1].strip()]
            raise EngineError(" | ".join(lines[-8:]) or f"the builder ended with {done.returncode}")
        return worker.Report.model_validate_json((folder / f"{batch}.json").read_text())

    # Standard TensorRT times its kernels while it builds, so it needs the GPU to itself.
    workers = available_cores() if is_rtx() else 1
    with ThreadPoolExecutor(workers) as pool:
        reports = list(pool.map(child, recipe.batches))
    error = max(report.error or 0 for report in reports) if recipe.gpu else None
    if error is not None and error > LIMIT:
        raise Disagreement(f"it differs from the CPU by {error:.1%}, and the limit is {LIMIT:.0%}")
    manifest = Manifest(
        name=model.name, recipe=recipe, precision=precision, plugins=reports[0].plugins, error=error
    )
    files = (path for path in folder.iterdir() if path.suffix in (".plan", ".kernels"))
    return manifest, {path.name: path.read_bytes() for path in files}


def _environment(folder: Path) -> dict[str, str]:
    """TensorRT-RTX aborts on a plugin unless it finds its library by the unversioned name."""
    if not (spec := find_spec("tensorrt_rtx_libs")) or not spec.origin:
        return dict(os.environ)
    link = folder / "libtensorrt_rtx.so"
    link.unlink(missing_ok=True)
    link.symlink_to(next(Path(spec.origin).parent.glob("libtensorrt_rtx.so.*")))
    search = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(search)}
