"""The network alone on the portable kernels, which every GPU but Hopper runs.

python -m tools.peers.portable MODEL PHOTO.jpg

Needs a GPU. On Hopper the tuner would choose that GPU's own kernel, so this builds without it.
"""

from pathlib import Path
from unittest.mock import patch

import typer

from yoloserve.engines.backends.fused.builder import Builder
from yoloserve.engines.backends.fused.hopper import calls as hopper
from yoloserve.engines.backends.fused.planner import plan_model
from yoloserve.engines.backends.fused.runner import FusedRunner, LoadedProgram
from yoloserve.engines.loaders.sources import load_model
from yoloserve.plugins import cuda

from .networks import batch_of, rate, replay_of

BATCH, STREAMS = 16, 2


def main(path: Path, photo: Path, seconds: float = 10) -> None:
    model, gpu = load_model(path), cuda.gpus()[0]
    images, heads = batch_of(photo, model, BATCH), model.output.heads
    builder = Builder(plan_model(model), [BATCH], on_progress=lambda done, total: None)
    with patch.object(hopper, "candidates", return_value=[]):
        members = builder.build_timed(gpu, heads, images)
    program = LoadedProgram.from_members(gpu, members, [BATCH])
    runners = [FusedRunner(program, heads) for _ in range(STREAMS)]
    replays = [replay_of(runner, images, runner.enqueue_network) for runner in runners]
    print(f"{rate(replays, BATCH, seconds):.0f} images a second")


if __name__ == "__main__":
    typer.run(main)
