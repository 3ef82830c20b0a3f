"""A decoded frame of a live source, and its time."""

from collections.abc import Callable
from dataclasses import dataclass

from ..pictures import Picture

ITS_PICTURE = "the camera's picture"  # in messages
STAMP_TOLERANCE = 1.0  # seconds; a camera's clock that leaps further from ours is not believed


@dataclass(slots=True)
class Frame:
    picture: Callable[[], Picture]  # converts it, which a frame that is dropped is spared
    arrived: float  # by `time.monotonic`
    stamp: float | None  # in seconds, by the camera's own clock
    pixel_aspect: float = 1


class LiveClock:
    """The tracker's time. A network bunches frames up, so the camera's stamps are better."""

    def __init__(self) -> None:
        self._time, self._arrived = 0.0, 0.0
        self._stamp: float | None = None

    def time_of(self, frame: Frame) -> float:
        """In seconds since the first."""
        step = frame.arrived - (self._arrived or frame.arrived)
        if frame.stamp is not None and self._stamp is not None:
            by_camera = frame.stamp - self._stamp
            if by_camera > 0 and abs(by_camera - step) < STAMP_TOLERANCE:
                step = by_camera
        self._arrived, self._stamp = frame.arrived, frame.stamp
        self._time += step
        return self._time
