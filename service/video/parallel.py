"""Reads a file on a GPU, several stretches at a time, and gives the frames of one pass.

Threads decode the stretches ahead on NVDEC, and submit their frames at once. So what waits for its
turn is detections, and not pictures. The video's own decoder on the CPU gets each stretch that is
damaged, partly hidden by an edit list, or too long to hold. It also gets the stretch before, and so
meets damage in the same state as in one pass.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain
from threading import Event

import av

from ..pipeline.gpu.frame import GpuFrame
from ..pipeline.gpu.nvdec import CODECS, NvDecError
from ..pipeline.pipeline import Pipeline
from ..results import ImageResult
from .bitstream import Bitstream
from .hardware import detect_on_gpu
from .inspection import Inspector, SoundStretch
from .pictures import orientation_of
from .planes import format_of
from .reader import Video
from .stretches import Stretch, cut

# A thread inspects a stretch and then waits for NVDEC, so there are more threads than cores.
THREADS_A_CORE, MOST_THREADS = 1.25, 20
AHEAD_BYTES = 256 << 20  # of the packets that are read ahead


@dataclass(slots=True)
class Submitted:
    """Stands for a frame that NVDEC has decoded."""

    pts: int | None
    dts: int | None
    time_base: Fraction
    size: tuple[int, int]
    future: Future[ImageResult]


@dataclass(slots=True)
class _Ahead:
    stretch: Stretch
    work: Future[list[Submitted] | None] | None = None  # None is for the CPU, here and as a result


class ParallelReader:
    def __init__(
        self,
        video: Video,
        pipeline: Pipeline,
        submit: Callable[[GpuFrame, float], Future[ImageResult]],
        cores: int,
    ) -> None:
        """`submit` takes a frame and its pixels' aspect, on any thread."""
        self._video, self._pipeline = video, pipeline
        self._submit = submit
        self._threads = min(max(2, int(THREADS_A_CORE * cores)), MOST_THREADS)
        self._ahead: deque[_Ahead] = deque()
        self._orientation: int | None = None  # only the file's own decoder learns it
        self._stopped = Event()  # NVDEC's part

    def frames(self) -> Generator[av.VideoFrame | Submitted, None, None]:
        video, decoder = self._video, self._video.stream.codec_context
        if decoder.name not in CODECS:
            self._give_up("NVDEC is used only for H.264 and H.265")
        elif video.format == "avi" and decoder.has_b_frames:
            self._give_up("an AVI file with B-frames has its times only in one pass")
        if self._stopped.is_set():
            yield from video.decode(video.packets())
            return
        bitstream = Bitstream(decoder.name, decoder.extradata or b"")
        self._inspector = Inspector(video, bitstream)
        self._unread = cut(video.packets(), bitstream)
        self._pool = ThreadPoolExecutor(self._threads, "stretch")
        try:
            self._try_first_keyframe()
            while self._read_ahead():
                if frames := self._from_gpu():
                    self._ahead.popleft()
                    yield from frames
                else:
                    yield from self._from_cpu()
        finally:
            self._stopped.set()
            self._pool.shutdown(cancel_futures=True)

    def _try_first_keyframe(self) -> None:
        """If it gives no frame, the CPU decodes until one comes."""
        first = next(self._unread)
        self._unread = chain([first], self._unread)
        if first.is_whole and (frames := list(self._video.decode(first.packets[:1]))):
            self._start(frames[0])

    def _read_ahead(self, least: int = 1) -> bool:
        """Starts work on the stretches that it reads. Says whether there are `least` left."""
        ahead, most = self._ahead, self._threads + 2
        if self._orientation is None or self._stopped.is_set():
            most = 0
        while len(ahead) < least or (
            len(ahead) < most and sum(one.stretch.size for one in ahead) < AHEAD_BYTES
        ):
            if (stretch := next(self._unread, None)) is None:
                break
            ahead.append(_Ahead(stretch))
            if most and stretch.is_whole:
                ahead[-1].work = self._pool.submit(self._detect, stretch)
            elif stretch.is_too_long and not stretch.is_whole:
                self._report("it has no keyframes at which it can be cut into short stretches")
        return len(ahead) >= least

    def _from_gpu(self) -> list[Submitted] | None:
        """The frames of the next stretch, if it and the one after it are sound."""
        if not (first := self._ahead[0].work) or not first.result():
            return None
        if self._read_ahead(2) and not ((second := self._ahead[1].work) and second.result()):
            return None
        return first.result()

    def _from_cpu(self) -> Iterator[av.VideoFrame]:
        """Up to the next stretch that comes from the GPU."""
        foreign: set[int | None] = set()

        def packets() -> Iterator[av.Packet]:
            while True:
                stretch = self._ahead.popleft().stretch
                yield from stretch.packets
                if not self._read_ahead() or self._from_gpu():
                    foreign.update(stretch.foreign)
                    yield from stretch.borrowed
                    return

        for frame in self._video.decode(packets()):
            if self._orientation is None:
                self._start(frame)
            if frame.pts not in foreign:
                yield frame

    def _start(self, first: av.VideoFrame) -> None:
        self._orientation = orientation_of(first)
        try:
            format_of(first)
        except NvDecError as error:
            self._give_up(str(error))
        self._read_ahead()

    def _detect(self, stretch: Stretch) -> list[Submitted] | None:
        """On a thread of the pool."""
        try:
            sound = not self._stopped.is_set() and self._inspector.inspect(stretch, self._stopped)
            return self._detect_sound(stretch, sound) if sound else None
        except CancelledError:
            return None
        except NvDecError as error:  # only a sound stretch gets so far, so damage is not the cause
            self._give_up(str(error))
            return None

    def _detect_sound(self, stretch: Stretch, sound: SoundStretch) -> list[Submitted]:
        format = replace(sound.video.frames, orientation=self._orientation or 1)
        aspect = float(self._video.aspect_of(sound.aspect, format.is_turned))

        def submit(frame: GpuFrame) -> Future[ImageResult]:
            if self._stopped.is_set():
                raise CancelledError
            return self._submit(GpuFrame(frame.number, format, frame.download), aspect)

        futures = detect_on_gpu(sound, self._pipeline.nvdec_pool, submit)
        time_base, size = self._video.time_base, format.upright_size
        frames = [
            Submitted(*stamps, time_base, size, future)
            for stamps, future in zip(sound.frames, futures, strict=True)
        ]
        return frames[: len(frames) - len(stretch.foreign)]  # those are shown last

    def _give_up(self, cause: str) -> None:
        self._stopped.set()
        self._report(cause)

    def _report(self, cause: str) -> None:
        reason = f"the CPU decodes {self._video.name}, as {cause}"
        self._pipeline.fallbacks.report("video_on_cpu", reason)
