"""Runs a model over many pictures on the CPU, several at a time.

With one at a time, the cores would wait for the slowest of them after every layer, and all but one
for each picture's decoding and NMS.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..backends.onnxruntime import CpuRunner
from ..backends.runner import Runner
from ..cores import available_cores
from ..model import Model
from ..terminal import progress

PIXELS_AT_ONCE = 8 * 640 * 640  # for which yolov4 takes about 2 GiB

Result = TypeVar("Result")


def share_cores(pixels: int, cores_each: int = 1) -> tuple[int, int]:
    """How many pictures of that size to run at a time, and the threads to give their session.

    A session's threads count the caller's. The others help whichever picture has work for them.
    """
    cores = available_cores()
    at_once = max(1, min(cores // cores_each, PIXELS_AT_ONCE // pixels))
    return at_once, cores - at_once + 1


def map_on_cpu(
    work: Callable[[Runner, str], Result], model: Model, digests: Iterable[str], description: str
) -> list[Result]:
    """The results of `work` for the model's runner and each picture, in order."""
    at_once, threads = share_cores(model.width * model.height)
    with CpuRunner(model, threads) as runner, ThreadPoolExecutor(at_once) as pool:
        futures = [pool.submit(work, runner, digest) for digest in digests]
        try:
            return [future.result() for future in progress(futures, description)]
        finally:
            pool.shutdown(cancel_futures=True)
