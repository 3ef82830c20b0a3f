"""Finds a model's engine in the cache, or builds it there, once for all processes."""

import hashlib
import logging
import os
import shutil
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import yoloserve.plugins
from yoloserve.plugins.cuda import Gpu

from ..backends.fused.requirements import check_target, triton_version
from ..backends.tensorrt.builder import check_capability, tensorrt_version
from ..errors import ModelError
from ..loaders.engine_file import (
    Bundle,
    Recipe,
    engine_file_of,
    own_recipe,
    read_bundle,
    read_manifest,
    write_bundle,
)
from ..model import Model
from ..options import GpuBackend, Options, Plugins, Precision
from ..storage import cache_dir, sole_writer
from .attempts import build

log = logging.getLogger(__name__)


@cache
def source_digest() -> str:
    """Of `plugins` and `engines`, so that no engine outlives the code that wrote its graph."""
    folders = (Path(yoloserve.plugins.__file__).parent, Path(__file__).parents[1])
    files = (path for folder in folders for path in sorted(folder.rglob("*")))
    texts = (path.read_bytes() for path in files if path.suffix in (".py", ".cu", ".cuh"))
    return hashlib.sha256(b"".join(texts)).hexdigest()


def recipe_for(
    model: Model, options: Options, target: Gpu | str, backend: GpuBackend = "tensorrt"
) -> Recipe:
    """`target` is the GPU at hand, or a compute capability to build for ahead of time.

    Each setting is the user's choice; else that of the model's `.engine` file; else the default.
    """
    if isinstance(target, Gpu):
        major, minor = target.capability
        capability, gpu_name, memory = f"{major}.{minor}", target.name, target.memory
    else:
        (check_target if backend == "fused" else check_capability)(target)
        capability, gpu_name, memory = target, "", None
    own = own_recipe(model)
    precision: Precision = "fp16"
    plugins: Plugins = "auto"
    if backend == "tensorrt":  # the fused backend has neither choice
        precision = options.precision or (own.precision if own else precision)
        plugins = options.plugins or (own.plugins if own else plugins)
    if model.int8:
        precision = "int8"
    keeps_batches = own and own.backend == backend and not options.max_batch
    return Recipe(
        model=own.model if own else model.digest,
        precision=precision,
        plugins=plugins,
        batches=own.batches if own and keeps_batches else options.batches(model, memory, backend),
        source=source_digest(),
        backend=backend,
        tensorrt=tensorrt_version() if backend == "tensorrt" else "",
        triton=triton_version() if backend == "fused" else "",
        capability=capability,
        gpu=gpu_name,
    )


def load_or_build(
    model: Model, recipe: Recipe, *, gpu_memory: int | None = None, retry_after: float = 0
) -> Bundle:
    """A provisional engine is built again, unless it is under `retry_after` seconds old."""
    key = hashlib.sha256(recipe.model_dump_json().encode()).hexdigest()[:24]
    path = cache_dir() / "engines" / key / "model.engine"
    oldest = time.time() - retry_after
    if bundle := _cached(path, oldest):  # needs no lock, so a read-only cache serves too
        return bundle
    with sole_writer(path):
        if bundle := _cached(path, oldest):  # another process was quicker
            return bundle
        for left_by_killed_process in path.parent.glob(".partial-*"):
            if left_by_killed_process.is_dir():  # as release 0.1 left them
                shutil.rmtree(left_by_killed_process)
            else:
                left_by_killed_process.unlink()
        ready = _ready_plans(model, recipe)
        reason = "the file's own is yet to be checked" if ready else _why(model, recipe, path)
        log.info("%s: building the engine, as %s", model.name, reason)
        started = time.monotonic()
        bundle = build(model, recipe, gpu_memory=gpu_memory, ready=ready)
        write_bundle(path, bundle)
    error = bundle.manifest.error
    verdict = "" if error is None else f", within {error:.2%} of the CPU"
    log.info("%s: built in %.0f s%s", model.name, time.monotonic() - started, verdict)
    return bundle


def _cached(path: Path, oldest_provisional: float) -> Bundle | None:
    with suppress(ModelError, OSError):
        is_due = read_manifest(path).is_provisional and path.stat().st_mtime < oldest_provisional
        if not (is_due and os.access(path.parent, os.W_OK)):
            return read_bundle(path)
    return None


def _ready_plans(model: Model, recipe: Recipe) -> Bundle | None:
    """The plans in the model's own `.engine` file, if they are what the recipe asks for."""
    file = engine_file_of(model)
    if file is None:
        return None
    manifest = read_manifest(file)
    if manifest.is_provisional or _misfits(manifest.recipe, recipe):
        return None
    return read_bundle(file)


def _misfits(own: Recipe, wanted: Recipe) -> list[str]:
    """Plans that were built ahead of time fit any GPU of their compute capability."""
    return wanted.differences(own.model_copy(update={"gpu": own.gpu or wanted.gpu}))


def _why(model: Model, recipe: Recipe, path: Path) -> str:
    """Why neither the cache nor the model's own file has an engine to use."""
    if path.exists():
        with suppress(ModelError, OSError):
            if read_manifest(path).is_provisional:
                return "the cached one followed a failure that may have passed"
        return "the cached one is damaged"
    if file := engine_file_of(model):
        if misfits := _misfits(read_manifest(file).recipe, recipe):
            return f"the file's own does not fit: {'; '.join(misfits)}"
        return "the file's own followed a failure that may have passed"
    earlier: list[list[str]] = []
    for other in path.parent.parent.glob(f"*/{path.name}"):
        with suppress(ModelError, OSError):
            if (manifest := read_manifest(other)).name == model.name:
                earlier.append(recipe.differences(manifest.recipe))
    closest: list[str] = min(earlier, key=len, default=[])
    return "; ".join(closest) or "none is cached yet"
