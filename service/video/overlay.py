"""Draws a frame's boxes, ids, trails, lines, zones, masks and counts on its picture."""

import math
from collections import deque
from copy import copy
from typing import Self

import numpy as np

from ..imaging.pen import BLACK, Pen, colour
from .frames import FrameResult, one_for_each_track
from .scene import Scene

TRAIL_SECONDS, TRAIL_POINTS = 2.0, 120
GREY, YELLOW = (190, 190, 190), (255, 220, 0)


class Overlay:
    """Give every frame's result to `follow`, for the trails, and `draw` those that are wanted."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        # Each frame's time, and its tracks' centres as fractions of the picture.
        self._recent: deque[tuple[float, dict[int, tuple[float, float]]]] = deque(
            maxlen=TRAIL_POINTS
        )

    def follow(self, result: FrameResult) -> None:
        centres = {
            found.track_id: (
                (found.box.x1 + found.box.x2) / 2 / result.width,
                (found.box.y1 + found.box.y2) / 2 / result.height,
            )
            for found in reversed(result.detections)
            if found.track_id is not None
        }
        self._recent.append((result.time, centres))

    def snapshot(self) -> Self:
        """One that draws the trails as they are now, while this one follows further frames."""
        still = copy(self)
        still._recent = self._recent.copy()
        return still

    def draw(self, picture: np.ndarray, result: FrameResult) -> None:
        """Draw on a BGR picture, in place. It may be a smaller or larger copy of the frame."""
        pen = Pen(picture, is_bgr=True)
        self._draw_regions(pen, result)
        recent = [
            centres for time, centres in self._recent.copy() if result.time - time <= TRAIL_SECONDS
        ]
        counting = self._scene.regions.lines + self._scene.regions.zones
        marks_feet = any(region.anchor == "feet" for region in counting)
        labels = []
        for found in reversed(one_for_each_track(result.detections)):
            track_id, box = found.track_id, found.box
            corners = pen.place([(box.x1, box.y1), (box.x2, box.y2)], (result.width, result.height))
            if track_id is None:
                pen.box(corners, GREY)
                continue
            ink = colour(track_id)
            trail = [centres[track_id] for centres in recent if track_id in centres]
            pen.path(pen.place(trail, (1, 1)), ink)
            pen.box(corners, ink)
            if marks_feet:
                pen.dot(np.array([corners[:, 0].mean(), corners[1, 1]]), ink)
            labels.append((corners, (f"{found.label} {track_id}", f"#{track_id}"), ink))
        for row, (name, counts) in enumerate(result.counts.items()):
            totals = "  ".join(f"{what} {count}" for what, count in counts.items())
            pen.caption(f"{name}: {totals}", 0, row * pen.text_height, BLACK)
        for label in reversed(labels):
            pen.label(*label)

    def _draw_regions(self, pen: Pen, result: FrameResult) -> None:
        regions, size = self._scene.regions, self._scene.size or (result.width, result.height)
        for mask in regions.masks:
            outline = pen.place(mask.points, size)
            pen.path(outline, GREY, closed=True)
            pen.caption(mask.name, outline[0][0], outline[0][1], GREY)
        for zone in regions.zones:
            outline = pen.place(zone.points, size)
            pen.path(outline, YELLOW, closed=True)
            pen.caption(zone.name, outline[0][0], outline[0][1], YELLOW)
        for line in regions.lines:
            ends = pen.place(line.points, size)
            pen.path(ends, YELLOW)
            middle, along = ends.mean(axis=0), ends[1] - ends[0]
            along = along * pen.text_height / max(1, math.hypot(*along))
            inwards = np.array([-along[1], along[0]])
            pen.arrow(middle, middle + 1.5 * inwards, YELLOW)
            left, top = middle + along / 2
            pen.caption(line.name, left, top, YELLOW)
