"""One video's tracks and counts: a frame's detections go in, and its result comes out.

It neither reads nor detects, so a file and a camera drive it alike:

    scene = Scene(labels, query, regions)
    for time, picture in frames:
        result = scene.update(pipeline.submit(picture, scene.query).result(), time)
"""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from ..query import Query
from ..results import Box, Detections, ImageResult
from .counting import LineCounter, ZoneCounter
from .frames import Event, FrameResult, TrackedDetection
from .regions import Regions
from .thresholds import split, with_weak_boxes
from .tracker import Tracker

log = logging.getLogger(__name__)


class Scene:
    """`regions` are in pixels of a picture of `size`, which is by default the first frame's.

    They keep their place in the picture when its size changes. `counts` and `first_id` carry on
    from an earlier scene.
    """

    def __init__(
        self,
        labels: Sequence[str],
        query: Query,
        regions: Regions,
        *,
        size: tuple[int, int] | None = None,
        counts: Mapping[str, Mapping[str, int]] | None = None,
        first_id: int = 1,
    ) -> None:
        self.query = with_weak_boxes(query)  # to detect with
        self.regions, self.size = regions, size
        self._labels, self._reported = labels, query
        self.warnings: list[str] = []  # known from the first frame on
        self._frame = 0
        self._tracker = Tracker(first_id)
        lines = [LineCounter(line, labels) for line in regions.lines]
        for counter in lines:
            counter.counts.update((counts or {}).get(counter.name, {}))
        self._counters: list[LineCounter | ZoneCounter] = [
            *lines,
            *(ZoneCounter(zone, labels) for zone in regions.zones),
        ]

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        return {counter.name: dict(counter.counts) for counter in self._counters}

    @property
    def next_id(self) -> int:
        return self._tracker.next_id

    def update(self, found: ImageResult, time: float, frame: int | None = None) -> FrameResult:
        """Take what `self.query` found in the next frame. Give its number if some were dropped."""
        self._frame = frame or self._frame + 1
        if self.size is None:
            self.size = found.width, found.height
            self._warn_of_regions_outside(*self.size)
        boxes = split(found, self._reported, len(self._labels))
        strong, weak = boxes.strong, boxes.weak
        scale = np.array([self.size[0] / found.width, self.size[1] / found.height] * 2)
        step = self._tracker.update(time, _scaled(strong, scale), _scaled(weak, scale), self.size)
        events = [event for counter in self._counters for event in counter.update(step)]
        detections = [
            TrackedDetection(self._labels[class_id], class_id, score, Box(*corners), track_id)
            for (class_id, score, corners), track_id in zip(strong.to_list(), step.ids, strict=True)
        ]
        return FrameResult(
            width=found.width,
            height=found.height,
            detections=detections,
            truncated=boxes.truncated,
            frame=self._frame,
            time=time,
            events=events,
            counts=self.counts,
        )

    def end(self) -> list[Event]:
        """Ends every track, and gives the exits of those that were in a zone."""
        step = self._tracker.end()
        return [event for counter in self._counters for event in counter.update(step)]

    def _warn_of_regions_outside(self, width: int, height: int) -> None:
        for region in self.regions.lines + self.regions.zones:
            points = np.array(region.points)
            if (points.min(axis=0) >= (width, height)).any() or (points.max(axis=0) <= 0).any():
                self.warnings.append(
                    f"{region.name!r} lies outside the picture of {width} x {height} pixels, or "
                    "along its edge, and counts nothing"
                )
                log.warning("%s", self.warnings[-1])


def _scaled(found: Detections, scale: np.ndarray) -> Detections:
    return Detections(found.class_ids, found.scores, found.boxes * scale)
