"""Counts under a detector's faults, and what users can say about lines, zones and masks."""

import itertools

import numpy as np
import pytest

from tools.tracking import scenes, scoring
from yoloserve.service.errors import BadOption
from yoloserve.service.query import Query
from yoloserve.service.video.assignment import assign
from yoloserve.service.video.regions import parse_regions
from yoloserve.service.video.scene import Scene

from .test_scene import DOOR, LABELS, YARD, box, found, ids, new_scene, play, walk

NOTHING = {"in": 0, "out": 0}


def events(results):
    return [event for result in results for event in result.events]


@pytest.mark.parametrize("name", scenes.SCENES)
def test_a_scene_is_counted_within_five_percent_over_a_grid_of_lines(name):
    detected, labels = scenes.film(name, rate=10, seed=0)
    counted = scoring.track(detected, 10, (scenes.WIDTH, scenes.HEIGHT), scenes.LINES).crossings
    right = scoring.crossings(labels, scenes.LINES)
    assert scoring.count_error(counted, right) <= max(2, 0.05 * right.total()) < right.total() / 10


@pytest.mark.parametrize("rate", [1, 2, 10, 30])
@pytest.mark.parametrize("off", [18, 35])
def test_a_box_that_is_off_for_one_frame_crosses_nothing(rate, off):
    scene = new_scene(zones="right=300,0,600,0,600,400,300,400")
    results = play(walk(*[294] * 10, 294 + off, *[294] * 10), scene, rate)
    assert (events(results), ids(results)) == ([], {1})


@pytest.mark.parametrize(("top", "bottom"), [(160, 200), (115, 240)], ids=["cut", "merged"])
def test_a_box_with_one_wrong_side_crosses_nothing(top, bottom):
    frames = walk(*range(100, 400, 6))
    for frame in frames[20:26]:
        kind, score, left, _, right, _ = frame[0]
        frame[0] = kind, score, left, top, right, bottom
    results = play(frames, new_scene("level=0,192,600,192"))
    assert (results[-1].counts["level"], ids(results)) == (NOTHING, {1})


def test_stopping_dead_before_a_line_crosses_nothing():
    assert not events(play(walk(*range(47, 298, 25), *[297] * 10)))


def test_a_second_box_on_part_of_an_object_counts_nothing():
    frames = walk(*range(200, 400, 10))
    for frame, x in zip(frames[6:16], range(260, 360, 10), strict=True):
        frame.append(box(x, 180, score=0.7, height=36))
    assert play(frames)[-1].counts["door"] == {"in": 0, "out": 1}


def test_one_who_stays_in_front_of_another_gets_an_id_in_the_end():
    frames = walk(*[99] * 5) + [[box(99), box(99, 220, width=24, height=36)]] * 40
    assert ids(play(frames)) == {1, 2}


@pytest.mark.parametrize("rate", [2, 10, 60])
def test_a_small_object_may_move_twice_its_width_in_a_frame(rate):
    results = play(walk(*range(10, 600, 24), width=12, height=12), rate=rate)
    assert (ids(results), results[-1].counts["door"]) == ({1}, {"in": 0, "out": 1})


@pytest.mark.parametrize(("stood", "hidden"), [(2, 3), (2, 8), (20, 50)])
def test_a_parked_object_that_is_hidden_enters_once(stood, hidden):
    frames = walk(*range(150, 300, 15), *[300] * 5 * stood) + [[]] * 5 * hidden + walk(*[301] * 5)
    results = play(frames, new_scene(None, YARD), rate=5)
    assert ([event.kind for event in events(results)], ids(results)) == (["enter"], {1})


def test_a_parked_object_that_is_slowly_covered_stays_in_its_place():
    covered = [[(1, 0.9, 250, 180, right, 220)] for right in range(350, 270, -2)]
    frames = covered[:1] * 20 + covered + [[]] * 40 + covered[::-1]
    results = play(frames, new_scene("kerb=285,0,285,400", YARD))
    assert ([event.kind for event in events(results)], ids(results)) == (["enter"], {1})


def test_a_parked_object_that_is_gone_leaves_with_the_time_that_it_was_seen():
    results = play(walk(*[300] * 33) + [[]] * 70, new_scene(None, YARD), rate=1)
    left = next(result for result in results if result.frame > 3 and result.events)
    assert (left.time, left.to_json()["events"][0]["seconds"]) == (32 + 61, 30)


def test_an_object_that_parks_in_a_vanished_ones_place_ends_it():
    frames = walk(*[300] * 100) + walk(*range(20, 300, 10), *[300] * 30, kind=1)
    results = play(frames, new_scene(None, YARD))
    assert results[-1].counts == {"yard": {"inside": 1}}


def test_a_parked_object_that_sets_off_keeps_its_id_and_leaves():
    results = play(walk(*[300] * 100, *range(320, 580, 20)), new_scene(None, YARD))
    assert ([event.kind for event in events(results)], ids(results)) == (["enter", "exit"], {1})


@pytest.mark.parametrize(("y", "top", "bottom"), [(200, 225, 260), (360, 380, 399)])
def test_a_zone_on_the_floor_counts_feet(y, top, bottom):
    floor = f"200,{top},400,{top},400,{bottom},200,{bottom}"
    scene = new_scene(None, [f"feet={floor}", f"centre={floor}:anchor=centre"], anchor="feet")
    results = play(walk(*range(150, 450, 10), y=y), scene)
    assert [(one.name, one.kind) for one in events(results)] == [
        ("feet", "enter"),
        ("feet", "exit"),
    ]


def test_each_line_and_zone_has_its_classes_and_counts_by_class():
    lines = [DOOR, "vehicles=300,0,300,400:classes=Car,2"]
    scene = new_scene(lines, "people=0,0,600,0,600,400,0,400:classes=person")
    frames = [[box(x, 100), box(600 - x, 300, kind=1)] for x in range(250, 350, 10)]
    last = play(frames, scene)[-1]
    came, went = {"in": 1, "out": 0}, {"in": 0, "out": 1}
    assert last.counts == {"door": {"in": 1, "out": 1}, "vehicles": came, "people": {"inside": 1}}
    assert last.counts_by_class == {
        "door": {"person": went, "car": came},
        "vehicles": {"car": came},
        "people": {"person": {"inside": 1}},
    }


def test_a_class_that_is_never_detected_is_refused():
    with pytest.raises(BadOption, match="the line 'door' counts 'car', which is never detected"):
        Scene(LABELS, Query(classes=(0,)), parse_regions(f"{DOOR}:classes=car"))


@pytest.mark.parametrize("kind", ["masks", "private"])
def test_nothing_is_detected_in_a_mask_at_any_size(kind):
    scene = new_scene(None, "all=0,0,600,0,600,400,0,400", size=(600, 400), **{kind: YARD})
    boxes = found([box(300), box(190, score=0.8), box(350, score=0.15)], scale=2)
    last = [scene.update(boxes, index / 10) for index in range(5)][-1]
    assert [one.box.x1 for one in last.detections] == [340]
    assert last.counts == {"all": {"inside": 1}}


def test_only_privacy_masks_are_blacked_out_also_where_two_overlap():
    private = ["a=0,0,200,0,200,100,0,100", "b=100,0,300,0,300,100,100,100"]
    scene = new_scene(masks=YARD, private=private, size=(600, 400))
    picture = np.full((800, 1200, 3), 255, np.uint8)
    shown = scene.redacted(picture)
    assert not shown[:200, :600].any()
    assert shown[202:].all() and shown[:, 602:].all() and picture.all()


@pytest.mark.parametrize("seed", range(40))
def test_the_assignment_is_the_best_of_all(seed):
    random = np.random.default_rng(seed)
    table = random.integers(1, 9, (5, 5)) * (random.random((5, 5)) < 0.6)
    gains = {
        row: {column: gain for column, gain in enumerate(own) if gain}
        for row, own in enumerate(table.tolist())
        if any(own)
    }
    owners = assign(gains)
    assert len(set(owners.values())) == len(owners)
    best = max(table[range(5), order].sum() for order in itertools.permutations(range(5)))
    assert sum(gains[row][column] for column, row in owners.items()) == best


@pytest.mark.parametrize("seed", range(4))
def test_frames_that_arrive_in_bunches_are_tracked(seed):
    """A camera with no clock of its own is timed by arrival, and a network holds frames back."""
    random, scene = np.random.default_rng(seed), new_scene()
    results = [
        scene.update(found([box(50 + 5 * n + random.normal(0, 2))]), n // 4 * 0.2 + n % 4 * 1e-4)
        for n in range(100)
    ]
    assert [result.detections[0].track_id for result in results[2:]] == [1] * 98
    assert results[-1].counts["door"] == {"in": 0, "out": 1}
