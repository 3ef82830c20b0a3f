"""A scene whose lines and zones are changed between two frames."""

from itertools import count

import pytest

from yoloserve.service.query import Query
from yoloserve.service.video.regions import parse_regions

from .test_scene import DOOR, YARD, box, found, new_scene

GATE = "gate=100,0,100,400"


class Film:
    def __init__(self, lines=None, zones=None):
        self.scene, self.events, self._frames = new_scene(lines, zones), [], count()

    def walk(self, *places):
        for x in places:
            self.last = self.scene.update(found([box(x)]), next(self._frames) / 10)
            self.events += self.last.events
        return self

    def change(self, lines=None, zones=None, size=(600, 400)):
        self.events += self.scene.change(Query(), parse_regions(lines, zones), size)
        return self

    @property
    def told(self):
        return [(event.kind, event.name, event.track_id) for event in self.events]


@pytest.mark.parametrize(
    ("door", "size"), [(DOOR, (600, 400)), ("door=600,0,600,800", (1200, 800))]
)
def test_a_crossing_under_way_counts_while_another_line_is_moved(door, size):
    film = Film([DOOR, GATE]).walk(330, 320, 310, 302).change([door, "gate=50,0,50,400"], size=size)
    assert film.walk(295, 285).told == [("cross", "door", 1)]


def test_a_line_that_is_moved_past_someone_keeps_its_totals_and_counts_nobody():
    film = Film(DOOR).walk(325, 315, 305, 290, 285).change("door=250,0,250,400").walk(285, 285)
    assert film.last.counts == {"door": {"in": 1, "out": 0}}
    assert film.walk(270, 255, 240, 230).last.counts == {"door": {"in": 2, "out": 0}}


def test_a_stay_goes_on_in_a_zone_that_is_redrawn_round_it():
    film = Film(zones=YARD).walk(*[300] * 5)
    film.change(zones=["yard=250,0,600,0,600,400,250,400", YARD.replace("yard", "new")]).walk(300)
    assert film.told == [("enter", "yard", 1), ("enter", "new", 1)]
    assert film.last.detections[0].zones == {"yard": 0.2, "new": 0.5}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"zones": f"{YARD}:classes=car"},
        {"zones": "yard=0,0,9,0,9,9"},
        {"lines": "yard=1,1,9,9"},
    ],
)
def test_a_stay_ends_once_with_the_zone_that_held_it(change):
    film = Film(zones=YARD).walk(*[300] * 5).change(**change).walk(300, 300)
    assert film.told == [("enter", "yard", 1), ("exit", "yard", 1)]
    assert (film.last.detections[0].zones, film.scene.end()) == ({}, [])
