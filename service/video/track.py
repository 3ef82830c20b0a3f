"""What is known of one object that is being followed."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from .motion import Motion

Row = tuple[int, float, list[float]]  # a detection's class, score and corners

# An object is parked once it has stayed within this share of its size for this long.
STILL, PARKED_SECONDS = 0.2, 1.0


@dataclass(eq=False, slots=True)
class Track:
    motion: Motion
    box: list[float]  # as last detected
    seen: float  # the time of that
    class_id: int  # the one with the most votes
    votes: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    sightings: int = 0
    evidence: float = 0
    id: int | None = None  # from its confirmation on
    resting_place: tuple[float, float] = (math.inf, math.inf)
    is_weak: bool = False  # its last box has scored under the user's confidence
    stood: float = 0  # the seconds for which it has been seen to stay there

    @property
    def is_parked(self) -> bool:
        return self.stood >= PARKED_SECONDS and self.id is not None

    def see(self, box: list[float], time: float, picture: tuple[int, int]) -> None:
        motion, seconds = self.motion, time - self.seen
        if self.is_parked and motion.is_part(box):
            motion.stop()
            box = list(motion.box)
        motion.correct(box, seconds, picture)
        self.box, self.seen = box, time
        place = motion.x.place, motion.y.place
        if math.dist(place, self.resting_place) > STILL * motion.size:
            self.resting_place, self.stood = place, 0
        else:
            self.stood += seconds

    def vote(self, class_id: int, score: float) -> None:
        self.votes[class_id] += score
        if self.votes[class_id] > self.votes[self.class_id]:
            self.class_id = class_id
