"""Builds the fused backend's engine in a child process, with a progress bar."""

import logging
import os
import pickle
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from rich.progress import MofNCompleteColumn, Progress

from yoloserve.plugins.errors import OutOfGpuMemory

from ..backends.fused.planner import plan_model
from ..backends.fused.program import PROGRAM, WEIGHTS
from ..child import BUILD_SECONDS, run_child
from ..errors import BackendFailed, Crash, Disagreement, Refusal
from ..loaders.engine_file import Bundle, Manifest, Recipe, Setback
from ..model import Model
from ..storage import cache_dir
from ..terminal import stderr
from . import fused_worker
from .comparison import probe_pictures, require_agreement
from .fused_worker import Job

log = logging.getLogger(__name__)


def build_fused(model: Model, recipe: Recipe, folder: Path, ready: Bundle | None) -> Bundle:
    """`folder` gets the CPU's reference, if there is a GPU. A `ready` program is tried first."""
    heads, pictures = model.output.heads, probe_pictures(model)
    job = Job(None, heads, pictures, recipe.batches, recipe.gpu, recipe.capability)
    # A program that was built ahead of time was never timed, so the GPU at hand gets its own.
    if ready and ready.manifest.recipe.gpu == recipe.gpu:
        for name in (PROGRAM, WEIGHTS):
            (folder / name).write_bytes(ready.members[name])
        try:
            return _largest_that_fits(model, recipe, folder, job)
        except (Refusal, Disagreement, Crash) as error:
            log.warning("%s: rebuilding, as the file's engine failed: %s", model.name, error)
    try:
        return _largest_that_fits(model, recipe, folder, replace(job, plan=plan_model(model)))
    except (Refusal, Disagreement, Crash) as error:
        raise BackendFailed(f"{model.name} on the fused backend: {error}") from None


def _largest_that_fits(model: Model, recipe: Recipe, folder: Path, job: Job) -> Bundle:
    while True:
        try:
            _run(job, folder)
            break
        except OutOfGpuMemory:
            if len(job.batches) == 1:
                raise
            job = replace(job, batches=job.batches[:-1])
    error = float((folder / fused_worker.ERROR).read_text()) if recipe.gpu else None
    require_agreement(error)
    is_smaller = job.batches != recipe.batches
    manifest = Manifest(
        name=model.name,
        recipe=recipe,
        precision=recipe.precision,
        plugins=(),
        error=error,
        batches=job.batches,
        setbacks=(Setback.smaller_batch(job.batches, recipe.batches),) if is_smaller else (),
    )
    return Bundle(manifest, {name: (folder / name).read_bytes() for name in (PROGRAM, WEIGHTS)})


def _run(job: Job, folder: Path) -> None:
    (folder / fused_worker.JOB).write_bytes(pickle.dumps(job))
    # Models share most of their kernels, so a second one builds much faster than the first.
    triton = {"TRITON_CACHE_DIR": str(cache_dir() / "kernels"), "TRITON_STORE_BINARY_ONLY": "1"}
    module, progress = fused_worker.__name__, folder / fused_worker.PROGRESS
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with ThreadPoolExecutor(1) as pool, Progress(*columns, console=stderr) as bar:
        task = bar.add_task("Compiling kernels", total=None, visible=job.plan is not None)
        child = pool.submit(run_child, module, str(folder), os.environ | triton, BUILD_SECONDS)
        while wait([child], timeout=0.2).not_done:
            if progress.exists():
                done, total = map(int, progress.read_text().split())
                bar.update(task, completed=done, total=total)
    child.result()
