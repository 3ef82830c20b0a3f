"""Draws a video's tracks on its frames and saves them, on threads that keep up with a GPU."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import av

from .frames import FrameResult
from .overlay import Overlay
from .tracking import Show
from .writer import VideoWriter

MOST_PAINTERS = 6
BEHIND_BYTES, MOST_BEHIND = 96 << 20, 16  # of the pictures that are not yet encoded


class Recorder:
    """Several threads paint, and one encodes their frames in order."""

    def __init__(self, writer: VideoWriter, overlay: Overlay, cores: int) -> None:
        self._writer, self._overlay = writer, overlay
        self._painters = ThreadPoolExecutor(min(max(1, cores // 2), MOST_PAINTERS), "paint")
        self._encoder = ThreadPoolExecutor(1, "encode")
        self._unwritten: deque[Future[None]] = deque()
        self._size: tuple[int, int] | None = None

    def add(self, show: Show, result: FrameResult) -> None:
        """Raises if an earlier frame could not be written."""
        self._overlay.follow(result)
        overlay = self._overlay.snapshot()
        size = self._size = self._size or (result.width, result.height)

        def paint() -> av.VideoFrame:
            overlay.draw(picture := show(), result)
            return self._writer.convert(picture, size)

        painted = self._painters.submit(paint)
        self._unwritten.append(
            self._encoder.submit(lambda: self._writer.add(painted.result(), result.time))
        )
        self._wait(leaving=min(MOST_BEHIND, BEHIND_BYTES // (3 * result.width * result.height)))

    def _wait(self, leaving: int) -> None:
        while len(self._unwritten) > leaving:
            self._unwritten.popleft().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        with self._painters, self._encoder:
            if not kind:
                self._wait(leaving=0)
