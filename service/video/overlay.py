"""Draws a frame's boxes, ids, trails, lines, zones, masks and counts on its picture."""

import math
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from ..imaging.drawing import colour
from .frames import FrameResult, one_for_each_track
from .scene import Scene

TRAIL_SECONDS, TRAIL_POINTS = 2.0, 120
BLACK, WHITE, GREY, YELLOW = (0, 0, 0), (255, 255, 255), (190, 190, 190), (0, 220, 255)  # BGR
FONT, WEIGHT = cv2.FontFace("sans"), 500

Colour = tuple[int, ...]


class Overlay:
    """Give every frame's result to `follow`, for the trails, and `draw` those that are wanted."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        counting = scene.regions.lines + scene.regions.zones
        self._marks_feet = any(region.anchor == "feet" for region in counting)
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

    def draw(self, picture: np.ndarray, result: FrameResult) -> None:
        """Draw on a BGR picture, in place. It may be a smaller or larger copy of the frame."""
        pen = _Pen(picture)
        self._draw_regions(pen, result)
        recent = [
            centres for time, centres in self._recent.copy() if result.time - time <= TRAIL_SECONDS
        ]
        for found in reversed(one_for_each_track(result.detections)):
            track_id, box = found.track_id, found.box
            corners = [(box.x1, box.y1), (box.x2, box.y1), (box.x2, box.y2), (box.x1, box.y2)]
            outline = pen.place(corners, (result.width, result.height))
            if track_id is None:
                pen.path(outline, GREY, closed=True)
                continue
            ink = colour(track_id)[::-1]
            trail = [centres[track_id] for centres in recent if track_id in centres]
            pen.path(pen.place(trail, (1, 1)), ink)
            pen.path(outline, ink, closed=True)
            if self._marks_feet:
                pen.dot(outline[2:].mean(axis=0), ink)
            left, top = outline[0]
            pen.caption(f"{found.label} {track_id}", left, top - pen.text_height, ink)
        for row, (name, counts) in enumerate(result.counts.items()):
            totals = "  ".join(f"{what} {count}" for what, count in counts.items())
            pen.caption(f"{name}: {totals}", 0, row * pen.text_height, BLACK, WHITE)

    def _draw_regions(self, pen: "_Pen", result: FrameResult) -> None:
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


class _Pen:
    """Its strokes and letters grow with the picture."""

    def __init__(self, picture: np.ndarray) -> None:
        self._picture = picture
        self._height, self._width = picture.shape[:2]
        self._stroke = max(2, max(self._width, self._height) // 500)
        self.text_height = 9 * self._stroke

    def place(self, points: Sequence[tuple[float, float]], size: tuple[int, int]) -> np.ndarray:
        """Points in a picture of `size`, as pixels of this one."""
        scale = self._width / size[0], self._height / size[1]
        return np.rint(np.reshape(points, (-1, 2)) * scale).astype(np.int32)

    def path(self, points: np.ndarray, ink: Colour, closed: bool = False) -> None:
        cv2.polylines(self._picture, [points], closed, ink, self._stroke, cv2.LINE_AA)

    def dot(self, point: np.ndarray, ink: Colour) -> None:
        centre = point.astype(int).tolist()
        cv2.circle(self._picture, centre, 2 * self._stroke, ink, cv2.FILLED, cv2.LINE_AA)

    def arrow(self, tail: np.ndarray, tip: np.ndarray, ink: Colour) -> None:
        start, end = (point.astype(int).tolist() for point in (tail, tip))
        cv2.arrowedLine(self._picture, start, end, ink, self._stroke, cv2.LINE_AA, tipLength=0.35)

    def caption(self, text: str, x: float, y: float, paper: Colour, ink: Colour = BLACK) -> None:
        """Text on a patch whose top left corner is at (x, y), or as near as the picture allows."""
        stroke, size = self._stroke, 7 * self._stroke
        width = cv2.getTextSize((0, 0), text, (0, 0), FONT, size, WEIGHT)[2] + 2 * stroke
        left = int(max(0, min(x, self._width - width)))
        top = int(max(0, min(y, self._height - self.text_height)))
        cv2.rectangle(self._picture, (left, top, width, self.text_height), paper, cv2.FILLED)
        cv2.putText(self._picture, text, (left + stroke, top + size), ink, FONT, size, WEIGHT)
