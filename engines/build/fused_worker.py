"""The child process that builds the fused backend's program, and compares it with the CPU."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yoloserve.plugins import cuda

from ..backends.fused.builder import Builder
from ..backends.fused.planner.steps import Plan
from ..backends.fused.program import PROGRAM, WEIGHTS
from ..backends.fused.runner import FusedRunner, LoadedProgram
from ..child import child_main
from ..graph.outputs import Head
from ..storage import replacing
from .comparison import REFERENCE, Reference

# In the folder that the parent names, beside the program's own two files.
JOB, PROGRESS, ERROR = "job.pickle", "progress", "error"


@dataclass(frozen=True)
class Job:
    plan: Plan | None  # None if the folder holds a ready program
    heads: tuple[Head, ...]
    pictures: np.ndarray  # on which the kernels are timed
    batches: tuple[int, ...]
    gpu: str  # the name of the one at hand; empty to build ahead of time
    capability: str


def work(job: Job, folder: Path) -> None:
    def on_progress(done: int, total: int) -> None:
        with replacing(folder / PROGRESS) as scratch:
            scratch.write_text(f"{done} {total}")

    def save(members: dict[str, bytes]) -> None:
        for name, data in members.items():
            (folder / name).write_bytes(data)

    builder = Builder(job.plan, job.batches, on_progress) if job.plan else None
    if not job.gpu:
        major, minor = map(int, job.capability.split("."))
        if builder:
            save(builder.build_untimed((major, minor)))
        return
    gpu = cuda.gpu_named(job.gpu)
    if builder:
        save(builder.build_timed(gpu, job.heads, job.pictures))
    reference = Reference.load(folder / REFERENCE)
    members = {name: (folder / name).read_bytes() for name in (PROGRAM, WEIGHTS)}
    with FusedRunner(LoadedProgram.from_members(gpu, members, job.batches), job.heads) as runner:
        error = np.max([reference.error_of(runner, batch) for batch in job.batches])
    (folder / ERROR).write_text(str(float(error)))


def main(folder: str) -> None:
    work(pickle.loads(Path(folder, JOB).read_bytes()), Path(folder))


if __name__ == "__main__":
    child_main(main)
