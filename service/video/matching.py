"""Which of a frame's boxes are one object, and which track each object belongs to."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .assignment import assign
from .track import Row, Track

SAME_OBJECT = 0.7  # boxes with this IoU are one object: under two classes, or at two times
NESTED = 0.7  # a box with this share inside another of its class may be a part of that object
SNUG = 0.2  # each side of a box is this near to where it was expected, in sizes

# A pair's gain is MAX_MISFIT less its misfit, and less each of the others that applies. So a
# confirmed track and a strong box come first, unless another pair fits far better.
MAX_MISFIT, WEAK_BOX, TENTATIVE_TRACK, OTHER_CLASS = 24, 10, 4, 3
LOW_SCORE = 2  # weighs the logarithm of the box's score

# These bound a frame's time where all its boxes lie on each other.
MAX_CANDIDATES = 6  # the nearest boxes, that a track is compared with
MAX_NEIGHBOURS = 16  # the next boxes to the right, that a box is compared with


def leaders_of(rows: Sequence[Row]) -> list[int]:
    """For each box, the first box of its object. A van may be both a car and a truck."""
    leaders = list(range(len(rows)))
    if len({row[0] for row in rows}) < 2:
        return leaders
    pairs = []
    by_left = sorted([(box[0], index) for index, (_, _, box) in enumerate(rows)])
    for after, (_, index) in enumerate(by_left, 1):
        class_id, _, box = rows[index]
        x1, y1, x2, y2 = box
        last_left, slack = x2 - SAME_OBJECT * (x2 - x1), (y2 - y1) / 2
        for left, other in by_left[after : after + MAX_NEIGHBOURS]:
            if left > last_left:
                break
            its_class, _, its_box = rows[other]
            is_near = its_class != class_id and -slack < its_box[1] - y1 < slack
            if is_near and is_same_object(box, its_box):
                pairs.append((min(index, other), max(index, other)))
    for better, worse in sorted(pairs):
        if leaders[better] == better and leaders[worse] == worse:
            leaders[worse] = better
    return leaders


def is_same_object(one: Sequence[float], other: Sequence[float]) -> bool:
    shared = _shared_area(one, other)
    return shared > SAME_OBJECT * (_area(one) + _area(other) - shared)


def is_nested(row: Row, others: Iterable[Row]) -> bool:
    """Whether the box lies in another of its class, or holds one."""
    class_id, _, box = row
    x1, y1, x2, y2 = box
    return any(
        _shared_area(box, other) > NESTED * min(_area(box), _area(other))
        for its_class, _, other in others
        if other[0] < x2 and other[2] > x1 and other[1] < y2 and other[3] > y1
        if its_class == class_id
    )


def match(
    tracks: Sequence[Track], rows: Sequence[Row], objects: Sequence[int], strong: int
) -> dict[int, Track]:
    """The track of each of `objects` that has one. The first `strong` of `rows` are strong."""
    matched = _snug_pairs(tracks, rows, objects[: bisect_left(objects, strong)])
    if len(matched) < len(tracks):
        done = set(matched.values())
        others = [track for track in tracks if track not in done]
        free = [index for index in objects if index not in matched]
        matched |= _likeliest_pairs(others, rows, free, strong)
    return matched


def _snug_pairs(
    tracks: Sequence[Track], rows: Sequence[Row], objects: Sequence[int]
) -> dict[int, Track]:
    """Most boxes are just where one track expects them. Those are spared the weighing."""
    by_left = sorted([(rows[index][2], index) for index in objects])
    lefts = [box[0] for box, _ in by_left]
    claims: dict[int, list[Track]] = defaultdict(list)
    for track in tracks:
        if track.id is None:
            continue
        (x1, y1, x2, y2), slack = track.motion.box, SNUG * track.motion.size
        column = by_left[bisect_left(lefts, x1 - slack) : bisect_left(lefts, x1 + slack)]
        snug = [
            index
            for (_, top, right, bottom), index in column[:MAX_NEIGHBOURS]
            if abs(top - y1) < slack and abs(right - x2) < slack and abs(bottom - y2) < slack
        ]
        if len(snug) == 1:
            claims[snug[0]].append(track)
    return {index: own[0] for index, own in claims.items() if len(own) == 1}


def _likeliest_pairs(
    tracks: Sequence[Track], rows: Sequence[Row], objects: Sequence[int], strong: int
) -> dict[int, Track]:
    parts: dict[int, bool] = {}  # whether a weak box is on part of a strong one's object
    boxes = [(rows[index][2], index) for index in objects]
    centres = sorted([((x1 + x2) / 2, (y1 + y2) / 2, index) for (x1, y1, x2, y2), index in boxes])
    xs = [centre[0] for centre in centres]
    gains: dict[int, dict[int, float]] = defaultdict(dict)
    for number, track in enumerate(tracks):
        motion = track.motion
        x, y = motion.x.place, motion.y.place
        across, down = motion.x.reach(motion.size), motion.y.reach(motion.size)
        column = centres[bisect_left(xs, x - across) : bisect_left(xs, x + across)]
        near = [centre for centre in column if -down < centre[1] - y < down]
        if len(near) > MAX_CANDIDATES:
            near.sort(key=lambda centre: abs(centre[0] - x) + abs(centre[1] - y))
        for _, _, index in near[:MAX_CANDIDATES]:
            class_id, score, box = rows[index]
            gain = MAX_MISFIT - motion.misfit(box) + LOW_SCORE * math.log(score)
            gain -= WEAK_BOX * (index >= strong) + TENTATIVE_TRACK * (track.id is None)
            gain -= OTHER_CLASS * (class_id != track.class_id)
            if gain > 0 and index >= strong and index not in parts:
                parts[index] = is_nested(rows[index], rows[:strong])
            if gain > 0 and not parts.get(index):
                gains[number][index] = gain
    return {index: tracks[number] for index, number in assign(gains).items()}


def _area(box: Sequence[float]) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _shared_area(one: Sequence[float], other: Sequence[float]) -> float:
    width = min(one[2], other[2]) - max(one[0], other[0])
    height = min(one[3], other[3]) - max(one[1], other[1])
    return width * height if width > 0 and height > 0 else 0
