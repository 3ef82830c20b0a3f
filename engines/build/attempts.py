"""Builds an engine in child processes, and steps down to a safer one when that fails.

What follows a failure depends on its kind:

    Refusal, Disagreement   the next attempt; its engine is cached for good
    Crash                   the next attempt; its engine is provisional
    OutOfGpuMemory          the same attempt without that batch size; provisional too
    Shortage, TimedOut      an error, as a slower engine would be no cure
"""

import logging
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import onnx

from yoloserve.plugins.errors import OutOfGpuMemory
from yoloserve.plugins.layers.library import layer_of

from ..backends.tensorrt.builder import can_share_gpu, child_environment
from ..backends.tensorrt.lowering import Attempt, attempts_for, lower
from ..backends.tensorrt.probe import ProbeFailed, takes_plugins
from ..child import BUILD_SECONDS, run_child
from ..cores import available_cores
from ..errors import BackendFailed, Crash, Disagreement, EngineError, Refusal, Shortage, TimedOut
from ..fallbacks import FallbackKind
from ..loaders.engine_file import Bundle, Manifest, Recipe, Setback
from ..model import Model, Outputs
from ..options import REPLICA_MEMORY, Precision
from . import worker
from .comparison import REFERENCE, Reference, require_agreement, saving_reference
from .fused import build_fused

log = logging.getLogger(__name__)


def build(
    model: Model, recipe: Recipe, *, gpu_memory: int | None = None, ready: Bundle | None = None
) -> Bundle:
    """The first attempt that builds and agrees with the CPU. `ready` plans are tried first."""
    try:
        with tempfile.TemporaryDirectory(prefix="yoloserve-build-") as folder:
            reference = Path(folder, REFERENCE)
            if recipe.backend == "fused":
                with saving_reference(model, reference) if recipe.gpu else nullcontext():
                    return build_fused(model, recipe, Path(folder), ready)
            if recipe.gpu:  # first, as TensorRT's builders take much memory
                Reference.of(model).save(reference)
            run = _Build(model, recipe, Path(folder), _most_children(gpu_memory))
            if ready and (checked := run.check_ready(ready)):
                return checked
            return run.first_good_attempt()
    except OSError as error:
        raise Shortage(
            f"{model.name}: cannot build in the temporary folder: {error.strerror or error}. "
            "Free some space there, or set TMPDIR to another folder."
        ) from error
    except OutOfGpuMemory as error:
        raise OutOfGpuMemory(
            f"{model.name}: even a batch of {recipe.batches[0]} does not fit, as {error}. "
            "See what nvidia-smi shows, or use --backend cpu."
        ) from None
    except (Shortage, TimedOut) as error:
        raise type(error)(
            f"{model.name}: {error}. Nothing was cached; try again when the machine has room."
        ) from None


def _most_children(gpu_memory: int | None) -> int:
    """Each child takes GPU memory of its own, up to what a replica does."""
    if not can_share_gpu():
        return 1
    if gpu_memory is None:
        return available_cores()
    return max(1, min(available_cores(), gpu_memory // REPLICA_MEMORY))


class _Build:
    def __init__(self, model: Model, recipe: Recipe, folder: Path, most_children: int) -> None:
        self._model = model
        self._recipe = recipe
        self._folder = folder
        self._most_children = most_children
        self._environment = child_environment(folder)
        self._setbacks: list[Setback] = []

    def check_ready(self, ready: Bundle) -> Bundle | None:
        manifest = ready.manifest
        assert manifest.outputs  # format 1 lacks them, but its recipes never fit today's source
        for batch in self._recipe.batches:
            (self._folder / f"{batch}.plan").write_bytes(ready.members[f"{batch}.plan"])
        self._setbacks = list(manifest.setbacks)
        try:
            return self._make_plans(manifest.precision, manifest.outputs, manifest.plugins)
        except (Refusal, Disagreement, Crash) as error:
            log.warning("%s: rebuilding, as the file's engine failed: %s", self._model.name, error)
            self._setbacks = []
            return None

    def first_good_attempt(self) -> Bundle:
        model, recipe = self._model, self._recipe
        attempts = attempts_for(
            model, recipe.precision, recipe.plugins, has_plugins=self._has_plugins()
        )
        while True:
            attempt = attempts.pop(0)
            try:
                return self._try(attempt)
            except (Refusal, Disagreement, Crash) as error:
                demanded = recipe.plugins == "all" and not isinstance(error, Disagreement)
                if demanded or not attempts:
                    raise BackendFailed(f"{model.name} in {attempt}: {error}") from None
                log.info("%s: %s failed; trying %s", model.name, attempt, attempts[0])
                reason = f"stepped down to {attempts[0]}, as {attempt} failed: {error}"
                self._note("safer_engine", reason, may_pass=isinstance(error, Crash))

    def _has_plugins(self) -> bool:
        choice, version = self._recipe.plugins, self._recipe.tensorrt
        if choice == "none":
            return False
        try:
            if takes_plugins():
                return True
        except ProbeFailed as error:
            if choice == "all":
                raise
            self._note("plugin_probe_failed", f"built without plugins, as {error}", may_pass=True)
            return False
        if choice == "all":
            raise EngineError(
                f"TensorRT {version} takes no plugins. Use --plugins auto, or install the extra "
                "`tensorrt` or `rtx`."
            )
        reason = f"built without plugins, as TensorRT {version} takes none"
        self._note("no_plugins", reason, may_pass=False)
        return False

    def _note(self, kind: FallbackKind, reason: str, *, may_pass: bool) -> None:
        self._setbacks.append(Setback(kind=kind, reason=reason, may_pass=may_pass))

    def _try(self, attempt: Attempt) -> Bundle:
        for stale in [*self._folder.glob("*.plan"), *self._folder.glob("*.kernels")]:
            stale.unlink()
        network, outputs = lower(self._model, attempt)
        onnx.save(network.to_onnx(), self._folder / worker.GRAPH)
        plugins = tuple({node.op_type for node in network.nodes if layer_of(node)})
        return self._make_plans(attempt.precision, outputs, plugins, tune=attempt.tune)

    def _make_plans(
        self, precision: Precision, outputs: Outputs, plugins: tuple[str, ...], tune: bool = False
    ) -> Bundle:
        recipe = self._recipe
        jobs = [
            worker.Job(
                folder=self._folder,
                batch=batch,
                heads=self._model.output.heads,
                classes=len(self._model.labels),
                outputs=outputs,
                plugins=plugins,
                tune=tune,
                gpu=recipe.gpu,
                capability=recipe.capability,
            )
            for batch in recipe.batches
        ]
        reports = self._run_jobs(jobs)
        error = max(report.error or 0 for report in reports) if recipe.gpu else None
        require_agreement(error)
        done = jobs[: len(reports)]
        if len(done) < len(jobs):
            self._setbacks.append(
                Setback.smaller_batch(recipe.batches[: len(done)], recipe.batches)
            )
        manifest = Manifest(
            name=self._model.name,
            recipe=recipe,
            precision=precision,
            plugins=reports[0].plugins,
            error=error,
            batches=tuple(job.batch for job in done),
            outputs=outputs,
            setbacks=tuple(self._setbacks),
        )
        files = (job.file(suffix) for job in done for suffix in (".plan", ".kernels"))
        return Bundle(manifest, {file.name: file.read_bytes() for file in files if file.exists()})

    def _run_jobs(self, jobs: list[worker.Job]) -> list[worker.Report]:
        """A report for each job, from the smallest batch up to the last that fits on the GPU."""
        reports: list[worker.Report] = []
        for job, report in zip(jobs, self._run_side_by_side(jobs), strict=True):
            try:
                reports.append(report or self._run_job(job))
            except OutOfGpuMemory:
                if not reports:
                    raise
                break
        return reports

    def _run_side_by_side(self, jobs: list[worker.Job]) -> list[worker.Report | None]:
        """None stands for a job that must run alone, as the others may have taken its memory."""
        if min(self._most_children, len(jobs)) == 1:
            return [None] * len(jobs)

        def run(job: worker.Job) -> worker.Report | None:
            try:
                return self._run_job(job)
            except (OutOfGpuMemory, Shortage, Crash):
                return None

        with ThreadPoolExecutor(self._most_children) as pool:
            return list(pool.map(run, jobs))

    def _run_job(self, job: worker.Job) -> worker.Report:
        run_child(worker.__name__, job.model_dump_json(), self._environment, BUILD_SECONDS)
        return worker.Report.model_validate_json(job.file(".json").read_text())
