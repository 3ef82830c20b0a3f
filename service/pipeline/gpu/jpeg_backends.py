"""Which of nvJPEG's backends a GPU uses, and for how many JPEGs at a time."""

import math
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from yoloserve.engines.cores import available_cores
from yoloserve.engines.fallbacks import Fallbacks

from . import comparison
from .comparison import ProbeJpeg
from .jpeg_decoder import JpegDecoder
from .lane import GpuLane
from .nvjpeg import Backend, NvJpegError

HARDWARE_DECODERS, CUDA_DECODERS = 4, 2  # one's batch is on the GPU while others wait for Python
MOST_HYBRID_DECODERS = 16
HARDWARE_BATCHES = (16, 32)  # a smaller one costs more for each JPEG
CUDA_BATCHES = (51, 128)  # nvJPEG decodes a smaller one on the calling thread


@dataclass(frozen=True)
class JpegBackends:
    kind: Literal["none", "hardware", "software"] = "none"
    # These take baseline files, in batches.
    batched: Sequence[JpegDecoder] = ()
    least: int = 1
    most: int = 1
    # One for each core. They take progressive files, and what is too few for CUDA's batches.
    hybrid: Sequence[JpegDecoder] = ()


def open_backends(
    new: Callable[[Backend], JpegDecoder], lane: GpuLane, use_hardware: bool, fallbacks: Fallbacks
) -> JpegBackends:
    """Each backend has passed the start-up comparison. The caller closes what `new` makes."""
    hybrid = [new(Backend.HYBRID) for _ in range(min(available_cores(), MOST_HYBRID_DECODERS))]
    baseline = comparison.probe_jpeg(lane.model, is_progressive=False)
    try:
        for probe in (baseline, comparison.probe_jpeg(lane.model, is_progressive=True)):
            comparison.check_decoder(hybrid[-1], lane, probe, 1)
        if use_hardware and (hardware := _hardware(new, lane, baseline, fallbacks)):
            return JpegBackends("hardware", hardware, *HARDWARE_BATCHES, hybrid)
        (least, most), cuda = CUDA_BATCHES, [new(Backend.CUDA) for _ in range(CUDA_DECODERS)]
        comparison.check_decoder(cuda[-1], lane, baseline, least)
    except NvJpegError as error:
        fallbacks.report("no_gpu_decoder", f"the CPU decodes all images, as {error}")
        return JpegBackends()
    # A batch is worth its wait if half of the cores would take longer. HTTP needs the others.
    each = _seconds(hybrid[-1], baseline, 1) / max(1, len(hybrid) // 2)
    least = max(least, math.ceil(_seconds(cuda[-1], baseline, least) / each))
    return JpegBackends("software", cuda if least <= most else (), least, most, hybrid)


def _hardware(
    new: Callable[[Backend], JpegDecoder], lane: GpuLane, probe: ProbeJpeg, fallbacks: Fallbacks
) -> list[JpegDecoder]:
    decoders = [new(Backend.HARDWARE) for _ in range(HARDWARE_DECODERS)]
    try:
        for decoder in decoders:
            comparison.check_decoder(decoder, lane, probe, lane.runner.batch_sizes[-1])
    except NvJpegError as error:
        fallbacks.report("no_jpeg_hardware", f"nvJPEG decodes in software, as {error}")
        return []
    return decoders


def _seconds(decoder: JpegDecoder, probe: ProbeJpeg, count: int) -> float:
    return min(timeit.repeat(lambda: comparison.decode_copies(decoder, probe, count), number=1))
