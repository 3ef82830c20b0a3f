"""Gives each object an id that lasts from frame to frame.

    predict -> end tracks -> match boxes to tracks -> correct -> start and confirm tracks

As in ByteTrack, a *strong* box is one that is reported. A *weak* one has scored under the user's
confidence, as a half-hidden object does: it can carry a track on, but starts none.
"""

import math
from dataclasses import dataclass

from .matching import is_nested, is_same_object, leaders_of, match
from .motion import Motion
from .track import Row, Track

# A track is confirmed by this many strong boxes, once their scores add up to this much. So a clear
# object has its id in its third frame, and a doubtful one later.
SIGHTINGS, EVIDENCE = 3, 2.0
TENTATIVE_SECONDS, CONFIRMED_SECONDS = 0.25, 2.0  # for which a track lasts unseen
# A parked one lasts this many times as long as it has stood, up to this many seconds.
PARKED_PATIENCE, MAX_PATIENCE = 5, 60.0
PARKED_DOUBT_SECONDS = 1.0  # the doubt about its place grows for only this long
ARRIVAL_SECONDS = 4.0  # of standing, in which an object may turn out to have taken another's place
MAX_BOXES, MAX_TRACKS = 500, 1000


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
        self._interval = math.inf  # between the last two frames

    def update(self, time: float, rows: list[Row], strong: int, size: tuple[int, int]) -> Step:
        """Take a frame's time in seconds, its boxes, and its width and height.

        The first `strong` boxes are the strong ones. Each of the two kinds is best first.
        """
        time, ended = self._advance(time, *size)
        rows = [_with_area(row) for row in rows[:MAX_BOXES]]
        leaders = leaders_of(rows)
        objects = [index for index, leader in enumerate(leaders) if leader == index]
        matched = match(self._tracks, rows, objects, strong)
        known = [rows[index] for index, track in matched.items() if track.id and index < strong]

        for index in objects:
            class_id, score, box = rows[index]
            if track := matched.get(index):
                track.see(box, time, size)
                track.is_weak = index >= strong
            elif index < strong and len(self._tracks) < MAX_TRACKS:
                track = matched[index] = Track(Motion(box), box, time, class_id)
                self._tracks.append(track)
            if track and track.id is None and index < strong:
                # A box inside a known object's, or round it, is most often a second one of that
                # object. It has to last for seconds to be taken for another.
                if is_nested(rows[index], known):
                    score *= min(self._interval, 1)
                self._count_sighting(track, score)

        ids: list[int | None] = [None] * strong
        for index, leader in enumerate(leaders[:strong]):
            if track := matched.get(leader):
                class_id, score, _ = rows[index]
                track.vote(class_id, score)
                ids[index] = track.id
        return Step(ids, list(matched.values()), ended + self._end_replaced(time))

    def end(self) -> Step:
        """End every track."""
        ended, self._tracks = self._tracks, []
        return Step([], [], ended)

    def _advance(self, time: float, width: int, height: int) -> tuple[float, list[Track]]:
        """Move the tracks on to `time`, and end those that are gone. Time never runs back."""
        previous = time if self._time is None else self._time
        self._time = time = max(time, previous)
        # Where frames are seconds apart, as in a time-lapse, a track must outlast one miss.
        patience = max(CONFIRMED_SECONDS, 2.5 * self._interval)
        self._interval = time - previous or self._interval
        alive: list[Track] = []
        ended: list[Track] = []
        for track in self._tracks:
            motion, unseen = track.motion, time - track.seen
            was_missed = track.seen < previous
            if track.is_parked:
                if was_missed:
                    motion.stop()
                if previous - track.seen < PARKED_DOUBT_SECONDS:
                    motion.predict(time - previous)
                is_gone = unseen > max(patience, min(PARKED_PATIENCE * track.stood, MAX_PATIENCE))
            else:
                motion.predict(time - previous)
                has_left = not (0 <= motion.x.place <= width and 0 <= motion.y.place <= height)
                was_false = track.id is None and unseen > TENTATIVE_SECONDS
                is_gone = unseen > patience or (was_missed and (has_left or was_false))
            (ended if is_gone else alive).append(track)
        self._tracks = alive
        return time, ended

    def _count_sighting(self, track: Track, score: float) -> None:
        track.sightings += 1
        track.evidence += score
        if track.sightings >= SIGHTINGS and track.evidence >= EVIDENCE:
            track.id = self.next_id
            self.next_id += 1

    def _end_replaced(self, time: float) -> list[Track]:
        """An unseen parked object is gone once another has parked in its very place."""
        since = time - CONFIRMED_SECONDS
        hidden = [track for track in self._tracks if track.seen < since and track.is_parked]
        if not hidden:
            return []
        arrived = [
            track.motion.box
            for track in self._tracks
            if track.seen == time and track.is_parked and track.stood < ARRIVAL_SECONDS
        ]
        gone = [track for track in hidden if any(is_same_object(track.box, box) for box in arrived)]
        for track in gone:
            self._tracks.remove(track)
        return gone


def _with_area(row: Row) -> Row:
    """A box that the picture's edge has clipped to nothing gets a pixel."""
    class_id, score, (x1, y1, x2, y2) = row
    if x2 - x1 >= 1 and y2 - y1 >= 1:
        return row
    return class_id, score, [x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)]
