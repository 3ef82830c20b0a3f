"""Runs a model over many pictures on the CPU, several at a time.

With one at a time, all cores but one would wait for each picture's decoding and NMS.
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


def map_on_cpu(
    work: Callable[[Runner, str], Result], model: Model, digests: Iterable[str], description: str
) -> list[Result]:
    """The results of `work` for the model's runner and each picture, in order."""
    cores = available_cores()
    at_once = max(1, min(cores, PIXELS_AT_ONCE // (model.width * model.height)))
    # A runner's threads count the caller's. The others help whichever picture has work for them.
    with CpuRunner(model, cores - at_once + 1) as runner, ThreadPoolExecutor(at_once) as pool:
        futures = [pool.submit(work, runner, digest) for digest in digests]
        try:
            return [future.result() for future in progress(futures, description)]
        finally:
            pool.shutdown(cancel_futures=True)
