"""Decodes one stretch of a file on NVDEC, and submits its frames as they come."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from ..pipeline.gpu.frame import GpuFrame, VideoDecoder, VideoFormat
from ..pipeline.gpu.nvdec import NvDecError
from ..pipeline.pipeline import Pipeline
from ..results import ImageResult
from .inspection import Inspected

MOST_DECODERS = 6  # at work for one video; each gives about 600 frames of 1080p a second
GROUP_BYTES, GROUP_FRAMES = 24 << 20, 16  # of the frames that are submitted together
FRAME_MILLISECONDS = 40  # NVDEC wants times, though only the frames' order counts here


class Decoders:
    """NVDEC's decoders are slow to open and to close, so they serve many stretches and files."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._idle: list[tuple[VideoFormat, VideoDecoder]] = []  # the longest idle first
        self._lock, self._places = threading.Lock(), threading.Semaphore(MOST_DECODERS)

    @contextmanager
    def lend(self, video: VideoFormat) -> Iterator[tuple[VideoDecoder, bool]]:
        """A decoder, and whether it is new. After an exception it is not used again."""
        with self._places, ExitStack() as unless_returned:
            with self._lock:
                idle = next((one for one in self._idle if one[0] == video), None)
                unused = idle or next(iter(self._idle), None)
                if unused:
                    self._idle.remove(unused)
            if unused and not idle:
                unused[1].close()
            decoder = idle[1] if idle else self._pipeline.open_video(*video)
            unless_returned.enter_context(closing(decoder))
            yield decoder, not idle
            unless_returned.pop_all()
            with self._lock:
                self._idle.append((video, decoder))

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()


def detect_on_gpu(
    stretch: Inspected,
    decoders: Decoders,
    orientation: int,
    submit: Callable[[GpuFrame], Future[ImageResult]],
    keyframe: Callable[[], tuple[int, np.ndarray]],
) -> list[Future[ImageResult]]:
    """A future for each of its frames. The GPU holds at most two groups of them at a time.

    A new decoder has to give the very pixels of the CPU's `keyframe`, as both codecs define their
    decoding to the bit. Raises NvDecError if it does not.
    """
    format = replace(stretch.video.frames, orientation=orientation)
    group = min(GROUP_FRAMES, max(1, GROUP_BYTES // format.nbytes))
    packets = [(data, FRAME_MILLISECONDS * index) for index, data in enumerate(stretch.packets)]
    packets.append((b"", 0))
    futures: list[Future[ImageResult]] = []
    with decoders.lend(stretch.video) as (decoder, is_new):
        place, expected = keyframe() if is_new else (-1, np.empty(0))
        for start in range(0, len(packets), group):
            frames, earlier = decoder.decode_many(packets[start : start + group]), futures[-group:]
            is_due = 0 <= place - len(futures) < len(frames)
            if is_due and not np.array_equal(frames[place - len(futures)].download(), expected):
                raise NvDecError("NVDEC gives other pixels than the CPU's decoder")
            futures += [submit(GpuFrame(one.number, format, one.download)) for one in frames]
            for future in earlier:
                future.exception()
        if len(futures) != len(stretch.frames):
            raise NvDecError(f"NVDEC has given {len(futures)} frames for {len(stretch.frames)}")
    return futures
