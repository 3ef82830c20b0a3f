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
from .regions import Mask, Regions, counted_classes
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
        self.size, self._labels = size, labels
        self.warnings: list[str] = []  # known from the first frame on
        self._log_prefix = f"camera {camera}: " if camera else ""
        self._frame = 0
        self._tracker = Tracker(first_id)
        self._entered: dict[int | None, dict[str, float]] = {}  # by track and zone: since when
        self._counters: list[LineCounter | ZoneCounter] = []
        self.change(query, regions, size, counts, counts_by_class)

    def change(
        self,
        query: Query,
        regions: Regions,
        size: tuple[int, int] | None,
        counts: Counts | None = None,
        counts_by_class: Mapping[str, Counts] | None = None,
    ) -> list[Event]:
        """Tracks go on, and so does each line and zone that keeps its name.

        A new line starts from its given counts. Gives the exits from the zones that are gone.
        """
        self._unchecked: tuple[Regions, tuple[int, int] | None] | None = regions, size
        if not self._frame:
            self.size = size
        elif size and self.size:  # the tracks are in the pixels that they began in
            regions = regions.scaled(self.size[0] / size[0], self.size[1] / size[1])
        self.query, self._reported = with_weak_boxes(query), query  # the first is to detect with
        self.regions = regions
        self.masks = Masks(regions.masks + regions.privacy_masks)
        self._privacy_masks = Masks(regions.privacy_masks)
        exits = self._change_counters(counts or {}, counts_by_class or {})
        self._anchors = {counter.region.anchor for counter in self._counters}
        self._note_stays(exits, 0)
        return exits

    def _change_counters(self, counts: Counts, by_class: Mapping[str, Counts]) -> list[Event]:
        labels, query, before = self._labels, self._reported, self._counters
        lines = {one.region.name: one for one in before if isinstance(one, LineCounter)}
        zones = {one.region.name: one for one in before if isinstance(one, ZoneCounter)}
        counters: list[LineCounter | ZoneCounter] = []
        exits = []
        for line in self.regions.lines:
            earlier = counts.get(line.name, {}), by_class.get(line.name, {})
            crossings = lines.get(line.name) or LineCounter(line, labels, (), *earlier)
            crossings.change(line, counted_classes(line, labels, query))
            counters.append(crossings)
        for zone in self.regions.zones:
            stays = zones.pop(zone.name, None) or ZoneCounter(zone, labels, ())
            exits += stays.change(zone, counted_classes(zone, labels, query))
            counters.append(stays)
        self._counters = counters
        return exits + [event for gone in zones.values() for event in gone.change(gone.region, ())]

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
        unix_time: float | None = None,
    ) -> FrameResult:
        """Take what `self.query` found in the next frame.

        Give its number if some were dropped, and its size if it was stretched for the network.
        Its result has `unix_time` in place of `time`, if that is given.
        """
        stored_width, stored_height = stored_size or (found.width, found.height)
        width, height = self.size = self.size or (stored_width, stored_height)
        if self._unchecked:
            (regions, drawn_on), self._unchecked = self._unchecked, None
            self._warn_of_regions_outside(regions, *(drawn_on or self.size))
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
        time, labels, zones_of = unix_time or time, self._labels, self._entered.get
        self._note_stays(events, time)
        detections = [
            TrackedDetection(labels[kind], kind, score, Box(*corners), id, dict(zones_of(id, ())))
            for (kind, score, corners), id in zip(strong, step.ids, strict=True)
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
        self._entered.clear()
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

    def _note_stays(self, events: list[Event], time: float) -> None:
        for event in events:
            if event.kind == "enter":
                self._entered.setdefault(event.track_id, {})[event.name] = round(time, 6)
            elif event.kind == "exit":
                del self._entered[event.track_id][event.name]
                if not self._entered[event.track_id]:
                    del self._entered[event.track_id]

    def _warn_of_regions_outside(self, regions: Regions, width: int, height: int) -> None:
        self.warnings = []
        for region in regions.every:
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
