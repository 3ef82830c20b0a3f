"""Gives each object an id that lasts from frame to frame, in the manner of ByteTrack.

    predict -> match the strong boxes -> match the weak boxes -> start tracks -> end tracks

A *strong* box is one that is reported. A *weak* one has scored under the user's confidence, as a
half-hidden object does: it can carry a track on, but starts none.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ..imaging.nms import overlap
from ..results import Detections
from .motion import Motion

# A track is confirmed by this many strong boxes, once their scores add up to this much. So a clear
# object has its id in its third frame, and a doubtful one later.
SIGHTINGS, EVIDENCE = 3, 2.0
TENTATIVE_SECONDS, CONFIRMED_SECONDS = 0.25, 2.0  # for which a track lasts unseen
SAME_OBJECT = 0.7  # boxes of different classes with this IoU are one object
STRONG_IOU, WEAK_IOU = 0.2, 0.4  # the least for a match
MAX_REACH = 0.5  # boxes are compared with a margin of up to this share of their size
OTHER_CLASS = 0.8  # weighs the IoU of a box that is not of the track's class
MAX_BOXES, MAX_TRACKS = 500, 1000  # matching takes time and memory by their product


@dataclass(eq=False)
class Track:
    motion: Motion
    box: list[float]  # as last detected
    seen: float  # the time of that
    class_id: int  # the one with the most votes
    votes: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    sightings: int = 0
    evidence: float = 0
    id: int | None = None  # from its confirmation on

    def vote(self, class_id: int, score: float) -> None:
        self.votes[class_id] += score
        if self.votes[class_id] > self.votes[self.class_id]:
            self.class_id = class_id


@dataclass
class Step:
    """What became of the tracks in one frame."""

    ids: list[int | None]  # for each strong box
    seen: list[Track]
    ended: list[Track]


class Tracker:
    def __init__(self, first_id: int = 1) -> None:
        self.next_id = first_id
        self._tracks: list[Track] = []
        self._time: float | None = None
        self._interval = np.inf  # between the last two frames

    def end(self) -> Step:
        ended, self._tracks = self._tracks, []
        return Step([], [], ended)

    def update(
        self, time: float, strong: Detections, weak: Detections, size: tuple[int, int]
    ) -> Step:
        """Take a frame's time in seconds, its boxes, best first, and its width and height."""
        time, ended = self._advance(time, *size)
        found = Detections.concatenate([strong, weak])[:MAX_BOXES]
        leaders = _leaders(found)
        objects = np.flatnonzero(leaders == np.arange(len(found)))
        matched = self._match(found, objects, len(strong))

        rows = found.to_list()
        for index in objects.tolist():
            class_id, score, box = rows[index]
            if track := matched.get(index):
                track.motion.correct(box, time - track.seen)
                track.box, track.seen = box, time
            elif index < len(strong) and len(self._tracks) < MAX_TRACKS:
                track = matched[index] = Track(Motion(box), box, time, class_id)
                self._tracks.append(track)
            if track and index < len(strong):
                self._count_sighting(track, score)

        ids: list[int | None] = [None] * len(strong)
        for index, leader in enumerate(leaders[: len(strong)].tolist()):
            if track := matched.get(leader):
                class_id, score, _ = rows[index]
                track.vote(class_id, score)
                ids[index] = track.id
        return Step(ids, list(matched.values()), ended)

    def _advance(self, time: float, width: int, height: int) -> tuple[float, list[Track]]:
        """Move the tracks on to `time`, and end those that are gone. Time never runs back."""
        previous = time if self._time is None else self._time
        self._time = time = max(time, previous)
        # Where frames are seconds apart, as in a time-lapse, a track must last until the next.
        patience = max(CONFIRMED_SECONDS, 1.5 * self._interval)
        self._interval = time - previous or self._interval
        alive: list[Track] = []
        ended: list[Track] = []
        for track in self._tracks:
            motion = track.motion
            motion.predict(time - previous)
            is_gone = time - track.seen > patience
            if track.seen < previous:  # it was missed in the last frame
                has_left = not (0 <= motion.x <= width and 0 <= motion.y <= height)
                was_false = track.id is None and time - track.seen > TENTATIVE_SECONDS
                is_gone = is_gone or has_left or was_false
            (ended if is_gone else alive).append(track)
        self._tracks = alive
        return time, ended

    def _match(self, found: Detections, objects: np.ndarray, strong: int) -> dict[int, Track]:
        """The track of each object that has one. The first `strong` of `found` are strong."""
        tracks = self._tracks
        if not tracks or not len(objects):
            return {}
        likeness = _likeness(tracks, found[objects])
        is_strong = objects < strong
        is_confirmed = np.array([[track.id is not None] for track in tracks])
        # Confirmed tracks choose first, so that a second box on an object cannot take it over.
        stages = (
            is_confirmed & is_strong & (likeness > STRONG_IOU),
            ~is_confirmed & is_strong & (likeness > STRONG_IOU),
            ~is_strong & (likeness > WEAK_IOU),
        )
        matched: dict[int, Track] = {}
        taken: set[int] = set()
        for allowed in stages:
            rows, columns = np.nonzero(allowed)
            order = np.argsort(-likeness[rows, columns], kind="stable")
            for row, index in zip(
                rows[order].tolist(), objects[columns[order]].tolist(), strict=True
            ):
                if row not in taken and index not in matched:
                    taken.add(row)
                    matched[index] = tracks[row]
        return matched

    def _count_sighting(self, track: Track, score: float) -> None:
        track.sightings += 1
        track.evidence += score
        if track.id is None and track.sightings >= SIGHTINGS and track.evidence >= EVIDENCE:
            track.id = self.next_id
            self.next_id += 1


def _leaders(found: Detections) -> np.ndarray:
    """For each box, the first box of its object. A van may be both a car and a truck."""
    leaders, classes = list(range(len(found))), found.class_ids
    if (classes != classes[:1]).any():
        boxes = np.asfortranarray(found.boxes, np.float32)  # each side's values lie together
        is_same = overlap(boxes[:, None], boxes) > SAME_OBJECT
        first, second = np.divmod(np.flatnonzero(is_same), len(found))
        is_pair = (first < second) & (classes[first] != classes[second])
        for better, worse in zip(first[is_pair].tolist(), second[is_pair].tolist(), strict=True):
            if leaders[better] == better and leaders[worse] == worse:
                leaders[worse] = better
    return np.array(leaders, np.intp)


def _likeness(tracks: list[Track], found: Detections) -> np.ndarray:
    """The IoU of each track's predicted box with each box found, as tracks x boxes.

    Both boxes are grown by the doubt about the track's place. So an object is still matched when
    it has moved further than its own width, as it may between frames that are far apart.
    """
    predicted = np.array([track.motion.box for track in tracks])
    doubt = np.array([track.motion.doubt for track in tracks])
    size = np.sqrt(np.maximum(predicted[:, 2:] - predicted[:, :2], 0).prod(axis=1))
    margin = (np.minimum(doubt, MAX_REACH) * size)[:, None, None] * [-1, -1, 1, 1]
    iou = overlap(predicted[:, None] + margin, found.boxes + margin)
    same_class = np.array([[track.class_id] for track in tracks]) == found.class_ids
    return np.where(same_class, iou, OTHER_CLASS * iou)
