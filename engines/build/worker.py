"""The child process that builds the plan for one batch size, and compares it with the CPU."""

from pathlib import Path

import numpy as np
import onnx
from pydantic import BaseModel

from yoloserve.plugins import cuda, register

from ..backends.tensorrt.builder import build_plan
from ..backends.tensorrt.engine import Engine
from ..backends.tensorrt.runner import TensorRtRunner
from ..child import child_main
from ..graph.outputs import Head
from ..model import Outputs
from ..storage import replacing
from .comparison import REFERENCE, Reference

GRAPH = "graph.onnx"


class Job(BaseModel):
    folder: Path  # holds the graph or a ready plan, and the reference; takes the results
    batch: int
    heads: tuple[Head, ...]
    classes: int
    outputs: Outputs
    plugins: tuple[str, ...]  # those in the graph or the ready plan
    tune: bool
    gpu: str  # the name of the one at hand; empty to build ahead of time
    capability: str

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.batch}{suffix}"


class Report(BaseModel):
    plugins: tuple[str, ...]
    error: float | None  # against the CPU; None with no GPU to run it on


def work(job: Job) -> Report:
    gpu = cuda.gpu_named(job.gpu) if job.gpu else None
    if gpu:
        gpu.activate()
    if job.plugins:
        register()
    plugins = job.plugins if job.file(".plan").exists() else _build(job)
    error = _compare(job, gpu, holds_plugins=bool(plugins)) if gpu else None
    return Report(plugins=plugins, error=error)


def _build(job: Job) -> tuple[str, ...]:
    graph = onnx.load(job.folder / GRAPH)
    capability = "" if job.gpu else job.capability
    plan = build_plan(graph, job.batch, tune=job.tune, capability=capability)
    with replacing(job.file(".plan")) as scratch:  # a second try must not find half a plan
        scratch.write_bytes(plan.data)
    return plan.plugins


def _compare(job: Job, gpu: cuda.Gpu, holds_plugins: bool) -> float:
    members = {job.file(".plan").name: job.file(".plan").read_bytes()}
    engine = Engine(gpu, members, job.outputs, holds_plugins=holds_plugins)
    with TensorRtRunner(engine, job.heads, job.classes) as runner:
        error = Reference.load(job.folder / REFERENCE).error_of(runner, job.batch)
        runner.check_capturable()
        if kernels := engine.compiled_kernels(job.batch):
            job.file(".kernels").write_bytes(kernels)
    return min(error, float(np.finfo(np.float32).max))  # JSON has no infinity


def main(text: str) -> None:
    job = Job.model_validate_json(text)
    job.file(".json").write_text(work(job).model_dump_json())


if __name__ == "__main__":
    child_main(main)
