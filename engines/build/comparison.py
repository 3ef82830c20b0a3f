"""The start-up comparison: an engine's outputs for two fixed pictures, against the CPU's."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock

from ..backends.onnxruntime import CpuRunner
from ..backends.runner import Runner
from ..cores import available_cores
from ..errors import Disagreement
from ..graph.int8 import without_rounding
from ..model import Model

LIMIT = 0.1  # docs/performance.md has the measurements behind it
NOISE_ALLOWANCE = 1.5  # times the CPU's own rounding noise in INT8
RUNS = 3  # a race does not show every time
REFERENCE = "reference.npz"  # its file in a build's folder


@dataclass(frozen=True)
class Reference:
    """The CPU's answers, which any backend's runner must come close to."""

    pictures: np.ndarray
    outputs: Sequence[np.ndarray]  # the raw ones, then the predictions
    allowance: float = 0  # a disagreement up to this is no error

    @classmethod
    def of(cls, model: Model) -> "Reference":
        """In INT8, one value that rounds the other way changes how all that follow it round.

        Two right backends thus differ by as much as rounding does. So the answers are those with
        no rounding, and a backend may be about as far from them as the CPU is.
        """
        pictures = probe_pictures(model)
        with CpuRunner(model, available_cores()) as runner:
            outputs = runner.outputs(pictures)
        if not model.int8:
            return cls(pictures, outputs)
        exact = cls.of(replace(model, network=lambda: without_rounding(model.network()), int8=None))
        return replace(exact, allowance=NOISE_ALLOWANCE * disagreement(outputs, exact.outputs))

    def save(self, path: Path) -> None:
        np.savez(path, self.allowance, self.pictures, *self.outputs)

    @classmethod
    def load(cls, path: Path) -> "Reference":
        """It waits for `saving_reference`, in whichever process that runs."""
        with _lock_of(path), np.load(path) as arrays:
            allowance, pictures, *outputs = arrays.values()
        return cls(pictures, outputs, float(allowance))

    def error_of(self, runner: Runner, batch: int) -> float:
        pictures = self.pictures[np.arange(batch) % len(self.pictures)]
        worst = max(disagreement(runner.outputs(pictures), self.outputs) for _ in range(RUNS))
        return max(0, worst - self.allowance)


@contextmanager
def saving_reference(model: Model, path: Path) -> Iterator[None]:
    """On a thread, while the block runs. If that fails, its error is raised and not the block's."""
    lock = _lock_of(path)
    with ThreadPoolExecutor(1) as pool:
        lock.acquire()
        saved = pool.submit(lambda: Reference.of(model).save(path))
        saved.add_done_callback(lambda _: lock.release())
        try:
            yield
        finally:
            saved.result()


def _lock_of(path: Path) -> BaseFileLock:
    return FileLock(f"{path}.lock", thread_local=False)


def require_agreement(error: float | None) -> None:
    """`error` is None for an engine that has had no GPU to run on."""
    if error is not None and error > LIMIT:
        raise Disagreement(f"it differs from the CPU by {error:.1%}; the limit is {LIMIT:.0%}")


def probe_pictures(model: Model) -> np.ndarray:
    """Overlapping discs of every size, which have the edges and flat areas of a photo."""
    random = np.random.RandomState(0)
    pictures = np.full((2, *model.input_shape), 0.5, np.float32)
    y = np.linspace(0, 1, model.height)[:, None]
    x = np.linspace(0, 1, model.width)[None, :]
    for picture in pictures:
        for radius in np.geomspace(0.5, 0.01, 60):
            centre_x, centre_y = random.rand(2)
            disc = (x - centre_x) ** 2 + (y - centre_y) ** 2 < radius**2
            picture[:, disc] = random.rand(model.channels, 1)
    return pictures


def disagreement(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The worst error's RMS as a share of its output's spread. The predictions come last.

    `actual` may hold any number of pictures: the expected ones, over and over.
    """
    shares = []
    for index, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        if index == len(expected) - 1:  # a few huge boxes would drown out all the rest
            found, wanted = np.clip(found, -1, 2), np.clip(wanted, -1, 2)
        # A head's channels differ by their biases, which say nothing of the layers before.
        is_head = wanted.ndim == 4 and wanted.shape[2:] != (1, 4)  # `boxes` is N x K x 1 x 4
        centred = wanted - wanted.mean(axis=(0, 2, 3), keepdims=True) if is_head else wanted
        spread = max(centred.std(), 0.01)
        for number, sample in enumerate(found):
            shares.append(np.sqrt(np.mean((sample - wanted[number % len(wanted)]) ** 2)) / spread)
    return float(np.nan_to_num(np.max(shares), nan=np.inf, posinf=np.inf))
