"""What is found in one frame of a video: the public types, and their JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..results import Detection, Result

Counts = dict[str, dict[str, int]]  # by a name or a label: `in` and `out`, or `inside`


@dataclass(frozen=True)
class TrackedDetection(Detection):
    track_id: int | None  # None until the track is confirmed
    # The zones that its track is in, each with the `time` of the frame in which it entered.
    zones: dict[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Event:
    """A track has crossed a line, or has entered ("in") or left ("out") a zone."""

    kind: Literal["cross", "enter", "exit"]
    name: str
    direction: Literal["in", "out"]
    track_id: int
    label: str
    seconds: float | None = None  # of an exit: from its entry until it was last seen

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class FrameResult(Result):
    """`frame` counts from 1, `time` is in seconds, and `counts` are the totals so far.

    `counts_by_class` has those of each line and zone by label. `picture` is BGR, if asked for.
    """

    detections: list[TrackedDetection]  # type: ignore[assignment]
    frame: int
    time: float
    events: list[Event]
    counts: Counts
    counts_by_class: dict[str, Counts] = field(default_factory=dict)
    picture: np.ndarray | None = field(default=None, repr=False, compare=False)

    def _image(self) -> object:
        return self.picture

    def to_json(self) -> dict[str, Any]:
        """The frame as `track --json` prints it."""
        frame = {
            "frame": self.frame,
            "time": round(self.time, 6),
            "width": self.width,
            "height": self.height,
            "detections": list(map(_to_json, self.detections)),
            "events": [event.to_json() for event in self.events],
            "counts": self.counts,
            "counts_by_class": self.counts_by_class,
        }
        return frame | {"truncated": True} if self.truncated else frame


def _to_json(found: TrackedDetection) -> dict[str, Any]:
    """Rounded as /detect's reply is. That is also several times quicker than `round(x, 2)`."""
    box = found.box
    return {
        "label": found.label,
        "class_id": found.class_id,
        "confidence": round(found.confidence * 1e4) / 1e4,
        "track_id": found.track_id,
        "zones": found.zones,
        "box": {
            "x1": round(box.x1 * 100) / 100,
            "y1": round(box.y1 * 100) / 100,
            "x2": round(box.x2 * 100) / 100,
            "y2": round(box.y2 * 100) / 100,
        },
    }


def one_for_each_track(detections: Sequence[TrackedDetection]) -> list[TrackedDetection]:
    """Of an object under two labels, only the detection with the better one."""
    best: dict[object, TrackedDetection] = {}
    for found in detections:
        best.setdefault(found.track_id or found, found)
    return list(best.values())
