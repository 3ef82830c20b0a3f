"""This replica's readers of events. Each has its own short queue, so a slow one delays nobody."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ..condition import wait_at_most

# That wait for a listener: without events, and in all. The oldest go first.
MOST_FRAMES, MOST_WITH_EVENTS = 128, 4096
QUIET_SECONDS = 15.0


@dataclass(slots=True, eq=False)
class _Listener:
    frames: deque[bytes] = field(default_factory=lambda: deque(maxlen=MOST_WITH_EVENTS))
    plain: deque[bytes] = field(default_factory=deque)  # those of `frames` that have no events
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    has_ended: bool = False


class Listeners:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.count = 0
        self._by_camera: dict[str, set[_Listener]] = {}
        self._on_change = on_change
        self._closed = False

    @property
    def cameras(self) -> frozenset[str]:
        return frozenset(self._by_camera)

    async def listen(self, camera: str) -> AsyncGenerator[list[bytes], None]:
        """Yields the frames that have come, or none after a quiet while. Ends at `close`."""
        listener = _Listener()
        self._by_camera.setdefault(camera, set()).add(listener)
        self.count += 1
        self._on_change()
        try:
            while not (self._closed or listener.has_ended):
                await wait_at_most(listener.has_news, QUIET_SECONDS)
                listener.has_news.clear()
                frames = list(listener.frames)
                listener.frames.clear()
                listener.plain.clear()
                yield frames
        finally:
            self.count -= 1
            self._by_camera[camera].remove(listener)
            if not self._by_camera[camera]:
                del self._by_camera[camera]
            self._on_change()

    def publish(self, camera: str, frame: bytes, has_events: bool) -> None:
        for listener in self._by_camera.get(camera, ()):
            listener.frames.append(frame)
            if not has_events:
                listener.plain.append(frame)
            if len(listener.plain) > MOST_FRAMES:
                with suppress(ValueError):  # the second limit has dropped it already
                    listener.frames.remove(listener.plain.popleft())
            listener.has_news.set()

    def end(self, camera: str) -> None:
        for listener in self._by_camera.get(camera, ()):
            listener.has_ended = True
            listener.has_news.set()

    def close(self) -> None:
        self._closed = True
        for camera in self._by_camera:
            self.end(camera)
