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
from ..results import Box, ImageResult
from .counting import LineCounter, ZoneCounter, sightings
from .frames import Counts, Event, FrameResult, TrackedDetection
from .masks import Masks
from .regions import Line, Mask, Regions, Zone, counted_classes
from .thresholds import split, with_weak_boxes
from .track import Row
from .tracker import Tracker

log = logging.getLogger(__name__)


class Scene:
    """`regions` are in pixels of a picture of `size`, which is by default the first frame's.

    They keep their place in the picture when its size changes. `counts`, `counts_by_class` and
    `first_id` carry on from an earlier scene. `camera` is for the log.
    Raises BadOption for a region's unknown class.
    """

    def __init__(
        self,
        labels: Sequence[str],
        query: Query,
        regions: Regions,
        *,
        size: tuple[int, int] | None = None,
        counts: Counts | None = None,
        counts_by_class: Mapping[str, Counts] | None = None,
        first_id: int = 1,
        camera: str | None = None,
    ) -> None:
        self.query = with_weak_boxes(query)  # to detect with
        self.regions, self.size = regions, size
        self._labels, self._reported = labels, query
        self.warnings: list[str] = []  # known from the first frame on
        self._log_prefix = f"camera {camera}: " if camera else ""
        self._frame = 0
        self._tracker = Tracker(first_id)
        self.masks = Masks(regions.masks + regions.privacy_masks)
        self._privacy_masks = Masks(regions.privacy_masks)
        self._counters: list[LineCounter | ZoneCounter] = []
        for line in regions.lines:
            earlier = (counts or {}).get(line.name, {}), (counts_by_class or {}).get(line.name, {})
            classes = counted_classes(line, labels, query)
            self._counters.append(LineCounter(line, labels, classes, *earlier))
        for zone in regions.zones:
            self._counters.append(ZoneCounter(zone, labels, counted_classes(zone, labels, query)))
        self._anchors = {counter.region.anchor for counter in self._counters}

    @property
    def counts(self) -> Counts:
        return {counter.region.name: counter.counts.copy() for counter in self._counters}

    @property
    def counts_by_class(self) -> dict[str, Counts]:
        return {
            counter.region.name: {label: own.copy() for label, own in counter.by_class.items()}
            for counter in self._counters
        }

    @property
    def next_id(self) -> int:
        return self._tracker.next_id

    def update(
        self,
        found: ImageResult,
        time: float,
        frame: int | None = None,
        stored_size: tuple[int, int] | None = None,
    ) -> FrameResult:
        """Take what `self.query` found in the next frame.

        Give its number if some were dropped, and its size if it was stretched for the network.
        """
        stored_width, stored_height = stored_size or (found.width, found.height)
        width, height = self.size = self.size or (stored_width, stored_height)
        if not self._frame:
            self._warn_of_regions_outside(width, height)
        self._frame = frame or self._frame + 1
        boxes = split(found, self._reported, len(self._labels))
        strong, weak = (
            _scaled(part, stored_width / found.width, stored_height / found.height)
            for part in (boxes.strong, boxes.weak)
        )
        across, down = width / stored_width, height / stored_height
        if self.masks:
            strong, weak = (self.masks.outside(part, across, down) for part in (strong, weak))
        rows = _scaled(strong + weak, across, down)
        step = self._tracker.update(time, rows, len(strong), self.size)
        seen = {anchor: sightings(step.seen, anchor, height) for anchor in self._anchors}
        events = [
            event
            for counter in self._counters
            for event in counter.update(seen[counter.region.anchor], step.ended)
        ]
        detections = [
            TrackedDetection(self._labels[class_id], class_id, score, Box(*corners), track_id)
            for (class_id, score, corners), track_id in zip(strong, step.ids, strict=True)
        ]
        return FrameResult(
            width=stored_width,
            height=stored_height,
            detections=detections,
            truncated=boxes.truncated,
            frame=self._frame,
            time=time,
            events=events,
            counts=self.counts,
            counts_by_class=self.counts_by_class,
        )

    def end(self) -> list[Event]:
        """Ends every track, and gives the exits of those that were in a zone."""
        ended = self._tracker.end().ended
        return [event for counter in self._counters for event in counter.update([], ended)]

    def stays(self, zone: str) -> list[tuple[Event, float]]:
        """The entry of each track that is in it, and its seconds there so far."""
        zones = (one for one in self._counters if isinstance(one, ZoneCounter))
        return next(one for one in zones if one.region.name == zone).stays()

    def redacted(self, picture: np.ndarray) -> np.ndarray:
        """A frame's picture as it may be shown or saved: a copy, if any of it is blacked out.

        Every picture that leaves the process goes through here, before it is resized or drawn on.
        """
        if self._privacy_masks:
            picture = picture.copy()
            self._privacy_masks.black_out(picture, self.size or picture.shape[1::-1])
        return picture

    def _warn_of_regions_outside(self, width: int, height: int) -> None:
        regions = self.regions
        every: list[Line | Zone | Mask]
        every = [*regions.lines, *regions.zones, *regions.masks, *regions.privacy_masks]
        for region in every:
            points = np.array(region.points)
            if (points.min(axis=0) >= (width, height)).any() or (points.max(axis=0) <= 0).any():
                self.warnings.append(
                    f"{region.name!r} lies outside the picture of {width} x {height} pixels, or "
                    f"along its edge, and {'hides' if isinstance(region, Mask) else 'counts'} "
                    "nothing"
                )
                log.warning("%s%s", self._log_prefix, self.warnings[-1])


def _scaled(rows: list[Row], across: float, down: float) -> list[Row]:
    if (across, down) == (1, 1):
        return rows
    return [
        (class_id, score, [x1 * across, y1 * down, x2 * across, y2 * down])
        for class_id, score, (x1, y1, x2, y2) in rows
    ]
