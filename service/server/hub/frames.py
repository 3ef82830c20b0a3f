"""The cameras' latest frames, as JSON, on their way from the hosts to the replicas' listeners."""

import itertools
import time
from collections import deque
from collections.abc import Collection

from ..condition import Condition
from .messages import CameraFrame

KEPT_FRAMES = 8192  # for replicas that are behind
WAIT_SECONDS = 1


class RecentFrames:
    def __init__(self) -> None:
        self.latest = time.time_ns()  # a frame's number; none is used again after a restart
        self._frames: deque[CameraFrame] = deque(maxlen=KEPT_FRAMES)
        self._added = Condition()

    def add(self, frame: CameraFrame) -> None:
        self.latest += 1
        self._frames.append(frame._replace(number=self.latest))
        self._added.notify()

    async def wait_past(self, number: int) -> None:
        await self._added.wait_for(lambda: self.latest != number, WAIT_SECONDS)

    def after(self, number: int, cameras: Collection[str]) -> list[CameraFrame]:
        newer = itertools.takewhile(lambda frame: frame.number > number, reversed(self._frames))
        return [frame for frame in newer if frame.camera in cameras][::-1]
