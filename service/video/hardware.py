"""Decodes one stretch of a file on NVDEC, and submits its frames as they come."""

from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from ..pipeline.gpu.frame import GpuFrame
from ..pipeline.gpu.nvdec import NvDecError
from ..pipeline.gpu.nvdec_pool import NvDecPool
from ..results import ImageResult
from .inspection import SoundStretch

GROUP_BYTES, GROUP_FRAMES = 24 << 20, 16  # of the frames that are submitted together
FRAME_MILLISECONDS = 40  # NVDEC wants times, though only the frames' order counts here


def detect_on_gpu(
    stretch: SoundStretch, decoders: NvDecPool, submit: Callable[[GpuFrame], Future[ImageResult]]
) -> list[Future[ImageResult]]:
    """A future for each frame.

    The GPU holds at most two groups of frames at a time. Raises NvDecError unless each packet gives
    a frame, and the keyframe has the CPU's very pixels: both codecs define them to the bit.
    """
    group = min(GROUP_FRAMES, max(1, GROUP_BYTES // stretch.video.frames.nbytes))
    packets = [(data, FRAME_MILLISECONDS * index) for index, data in enumerate(stretch.packets)]
    packets.append((b"", 0))
    futures: list[Future[ImageResult]] = []
    with decoders.lend(stretch.video) as decoder:
        for start in range(0, len(packets), group):
            frames = decoder.decode_many(packets[start : start + group])
            place, earlier = stretch.keyframe_place - len(futures), futures[-group:]
            if 0 <= place < len(frames) and not np.array_equal(
                frames[place].download(), stretch.keyframe
            ):
                raise NvDecError("NVDEC gives other pixels than the CPU's decoder")
            futures += map(submit, frames)
            for future in earlier:
                future.exception()
        if len(futures) != len(stretch.packets):
            raise NvDecError(f"NVDEC has given {len(futures)} frames for {len(stretch.packets)}")
    return futures
