"""Scenes whose right counts are known: obstacles, crowds, fast objects and parked ones.

    python -m tools.tracking.scenes

Each frame is painted, far objects first. A stand-in for a detector then boxes what can be seen of
each object, with a real one's faults: it trembles, misses, scores a half-hidden object low, and
gives one box for two that overlap much.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from yoloserve.service.imaging.nms import overlap

from .scoring import Rows, count_error, crossings, grid, track

WIDTH, HEIGHT = 640, 360
LINES = grid(range(120, 281, 40), range(80, 561, 80), WIDTH, HEIGHT)
Corners = tuple[int, int, int, int]


@dataclass
class Thing:
    width: float
    height: float
    path: list[tuple[float, float, float]]  # a time, and its centre then
    perspective: float = 0  # it grows by this share for every 100 pixels down the picture

    def box(self, time: float) -> list[float] | None:
        times, xs, ys = zip(*self.path, strict=True)
        x, y = float(np.interp(time, times, xs)), float(np.interp(time, times, ys))
        across, down = np.multiply((self.width, self.height), (1 + self.perspective * y / 100) / 2)
        box = [x - across, y - down, x + across, y + down]
        shows = min(box[2], WIDTH - box[0], box[3], HEIGHT - box[1]) > 8
        return box if shows and times[0] <= time <= times[-1] else None


@dataclass
class Script:
    things: list[Thing]
    obstacles: tuple[Corners, ...] = ()


def _passer(
    random: np.random.Generator, start: float, size: tuple[int, int], speed: float, bend: float
) -> Thing:
    """It goes from one side to the other, and changes its course twice on the way."""
    xs = np.linspace(0, WIDTH, 4)[:: random.choice([1, -1])]
    ys = (random.uniform(90, 300) + random.normal(0, bend, 4).cumsum()).clip(60, 310)
    times = start + np.linspace(0, WIDTH / speed / random.uniform(0.8, 1.25), 4)
    width, height = np.multiply(size, random.uniform(0.85, 1.15))
    return Thing(width, height, list(zip(times, xs, ys, strict=True)))


def obstacles(random: np.random.Generator) -> Script:
    """People pass behind a sign, a low wall, a pillar and an awning."""
    people = [_passer(random, 2.5 * n, (28, 76), 70, 35) for n in range(12)]
    hiding = (90, 150, 150, 200), (220, 215, 320, 255), (380, 0, 420, 360), (480, 110, 570, 150)
    return Script(people, hiding)


def crowd(random: np.random.Generator) -> Script:
    """About a dozen people at a time, both ways."""
    return Script([_passer(random, 0.8 * n, (24, 64), 65, 30) for n in range(30)])


def fast(random: np.random.Generator) -> Script:
    """Small things that go one and a half times their width in a tenth of a second."""
    return Script([_passer(random, 0.7 * n, (16, 16), 240, 15) for n in range(25)])


def parked(random: np.random.Generator) -> Script:
    """Cars stop on a line and drive on, and slow lorries hide them meanwhile."""
    cars = [
        Thing(70, 40, [(t, 0, 160), (t + 3, x, 160), (t + 28, x, 160), (t + 32, WIDTH, 160)])
        for t, x in ((0, 480), (3, 320), (6, 160))
    ]
    lorries = [
        Thing(200, 110, [(t, WIDTH, 178), (t + random.uniform(14, 18), 0, 178)]) for t in (7, 15)
    ]
    return Script(cars + lorries)


def turns(random: np.random.Generator) -> Script:
    """Things stop dead, set off at full speed and turn on the spot, as on a machine."""
    things = []
    for y in (60, 140, 220, 300):
        xs = (40 + 80 * random.integers(0, 8, 12)).repeat(2)
        times = np.cumsum(np.abs(np.diff(xs, prepend=xs[0])) / 130 + random.choice([0.01, 1.5], 24))
        things.append(Thing(36, 36, [(t, x, y) for t, x in zip(times, xs, strict=True)]))
    return Script(things)


def traffic(random: np.random.Generator) -> Script:
    """Vehicles come in from beyond the picture's edge: from the side, and then from afar."""
    things = []
    for start in range(0, 30, 3):
        if start < 15:
            y, end = random.uniform(130, 270), start + random.uniform(2, 3)
            things.append(Thing(random.uniform(120, 300), 90, [(start, -160, y), (end, 800, y)]))
        else:
            times = start + np.array([0, 0.5, 0.8, 1]) * random.uniform(2, 3)
            places = [(300, 0), (280, 90), (240, 230), (190, 450)][:: random.choice([1, -1])]
            path = [(time, x, y) for time, (x, y) in zip(times, places, strict=True)]
            things.append(Thing(30, 24, path, perspective=1.5))
    return Script(things)


SCENES: dict[str, Callable[[np.random.Generator], Script]] = {
    scene.__name__: scene for scene in (obstacles, crowd, fast, parked, turns, traffic)
}


def film(name: str, rate: float, seed: int) -> tuple[list[Rows], list[Rows]]:
    """What is detected in each frame, and what is really there."""
    random = np.random.default_rng(seed)
    script = SCENES[name](random)
    found, labels = [], []
    for time in np.arange(0, max(thing.path[-1][0] for thing in script.things), 1 / rate):
        boxes = [thing.box(time) for thing in script.things]
        labels.append([[number, *box] for number, box in enumerate(boxes, 1) if box])
        found.append(_merged(list(_visible(labels[-1], script.obstacles, random))))
    return found, labels


def _visible(
    things: Rows, hiding: tuple[Corners, ...], random: np.random.Generator
) -> Iterator[list[float]]:
    picture, places = np.zeros((HEIGHT, WIDTH), np.uint8), {}
    for number, *box in sorted(things, key=lambda row: row[4]):
        left, top, right, bottom = (max(0, round(side)) for side in box)
        places[number] = picture[top:bottom, left:right], left, top
        picture[top:bottom, left:right] = number
    for left, top, right, bottom in hiding:
        picture[top:bottom, left:right] = 0
    for number, (pixels, left, top) in places.items():
        shows = pixels == number
        if (share := shows.mean()) > 0.25 and random.random() > 0.05:
            xs, ys = np.flatnonzero(shows.any(axis=0)), np.flatnonzero(shows.any(axis=1))
            box = np.array([left + xs[0], top + ys[0], left + xs[-1] + 1, top + ys[-1] + 1])
            box = box + random.normal(0, 0.04, 4) * np.tile(box[2:] - box[:2], 2)
            yield [
                share**1.5 * random.uniform(0.7, 0.95),
                *box.clip(0, (WIDTH, HEIGHT) * 2).tolist(),
            ]


def _merged(found: Rows) -> Rows:
    kept: Rows = []
    for score, *box in sorted(found, reverse=True):
        for other in kept:
            if overlap(np.array(box), np.array(other[1:])) > 0.4:
                other[1:] = [*map(min, box[:2], other[1:3]), *map(max, box[2:], other[3:])]
                break
        else:
            kept.append([score, *box])
    return kept


def main() -> None:
    for name in SCENES:
        for rate in (25, 10, 5):
            wrong = total = 0
            for seed in range(3):
                found, labels = film(name, rate, seed)
                right = crossings(labels, LINES)
                wrong += count_error(track(found, rate, (WIDTH, HEIGHT), LINES).crossings, right)
                total += right.total()
            print(f"{name}, {rate} a second: off by {wrong} of {total}, {wrong / total:.1%}")


if __name__ == "__main__":
    main()
