"""What is found in one frame of a video: the public types, and their JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..results import Detection, Result


@dataclass(frozen=True)
class TrackedDetection(Detection):
    track_id: int | None  # None until the track is confirmed


@dataclass(frozen=True)
class Event:
    """A track has crossed a line, or has entered ("in") or left ("out") a zone."""

    kind: Literal["cross", "enter", "exit"]
    name: str
    direction: Literal["in", "out"]
    track_id: int
    label: str


@dataclass(frozen=True)
class FrameResult(Result):
    """`frame` counts from 1, `time` is in seconds, and `counts` are the totals so far."""

    detections: list[TrackedDetection]  # type: ignore[assignment]
    frame: int
    time: float
    events: list[Event]
    counts: dict[str, dict[str, int]]

    def to_json(self) -> dict[str, Any]:
        """The frame as `track --json` prints it."""
        frame = {
            "frame": self.frame,
            "time": round(self.time, 6),
            "width": self.width,
            "height": self.height,
            "detections": [
                {
                    "label": found.label,
                    "class_id": found.class_id,
                    "confidence": round(found.confidence, 4),
                    "track_id": found.track_id,
                    "box": {corner: round(value, 2) for corner, value in vars(found.box).items()},
                }
                for found in self.detections
            ],
            "events": [dict(vars(event)) for event in self.events],
            "counts": self.counts,
        }
        return frame | {"truncated": True} if self.truncated else frame


def one_for_each_track(detections: Sequence[TrackedDetection]) -> list[TrackedDetection]:
    """Of an object under two labels, only the detection with the better one."""
    best: dict[object, TrackedDetection] = {}
    for found in detections:
        best.setdefault(found.track_id or found, found)
    return list(best.values())
