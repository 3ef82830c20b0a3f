"""A decoded frame of a camera."""

from collections.abc import Callable
from dataclasses import dataclass

from ..pictures import Picture

ITS_PICTURE = "the camera's picture"  # in messages


@dataclass(slots=True)
class Frame:
    picture: Callable[[], Picture]  # converts it, which a frame that is dropped is spared
    arrived: float  # by `time.monotonic`
    stamp: float | None  # in seconds, by the camera's own clock
