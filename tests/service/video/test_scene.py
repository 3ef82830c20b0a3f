import gc
import tracemalloc

import numpy as np
import pytest

from yoloserve.service.query import Query
from yoloserve.service.results import Detections, ImageResult
from yoloserve.service.video.overlay import YELLOW, Overlay
from yoloserve.service.video.regions import parse_regions
from yoloserve.service.video.scene import Scene

LABELS = ("person", "car", "truck")
DOOR, YARD = "door=300,0,300,400", "yard=200,100,400,100,400,300,200,300"


def box(x, y=200, score=0.9, kind=0, width=40, height=80):
    return kind, score, x - width / 2, y - height / 2, x + width / 2, y + height / 2


def found(boxes, scale=1):
    rows = np.array(sorted(boxes, key=lambda row: -row[1]), np.float32).reshape(-1, 6)
    detections = Detections(rows[:, 0].astype(int), rows[:, 1], rows[:, 2:] * scale)
    return ImageResult(600 * scale, 400 * scale, detections, {})


def new_scene(lines=DOOR, zones=None, masks=None, private=None, anchor="centre", **more):
    return Scene(LABELS, Query(), parse_regions(lines, zones, masks, private, anchor), **more)


def play(frames, scene=None, rate=10):
    scene = scene or new_scene()
    return [scene.update(found(boxes), index / rate) for index, boxes in enumerate(frames)]


def walk(*places, **more):
    return [[box(x, **more)] for x in places]


def ids(results):
    return {one.track_id for result in results for one in result.detections} - {None}


def test_a_frame_as_json():
    results = play(walk(325, 315, 305, 290), new_scene(zones=YARD))
    assert results[0].detections[0].track_id is None
    assert results[-1].to_json() == {
        "frame": 4,
        "time": 0.3,
        "width": 600,
        "height": 400,
        "detections": [
            {
                "label": "person",
                "class_id": 0,
                "confidence": 0.9,
                "track_id": 1,
                "zones": {"yard": 0.2},
                "box": {"x1": 270, "y1": 160, "x2": 310, "y2": 240},
            }
        ],
        "events": [
            {"kind": "cross", "name": "door", "direction": "in", "track_id": 1, "label": "person"}
        ],
        "counts": {"door": {"in": 1, "out": 0}, "yard": {"inside": 1}},
        "counts_by_class": {
            "door": {"person": {"in": 1, "out": 0}},
            "yard": {"person": {"inside": 1}},
        },
    }
    assert results[0].counts == {"door": {"in": 0, "out": 0}, "yard": {"inside": 0}}


def test_in_is_downwards_across_a_line_drawn_from_left_to_right():
    frames = [[box(300, y)] for y in range(150, 260, 10)]
    results = play(frames, new_scene(["a=0,200,600,200", "b=600,200,0,200"]))
    assert results[-1].counts == {"a": {"in": 1, "out": 0}, "b": {"in": 0, "out": 1}}


@pytest.mark.parametrize(
    ("places", "inwards", "outwards"),
    [
        ([280, 290, *[298, 302] * 20, 310, 320], 0, 1),
        ([*[298, 302] * 20, 310, 320], 0, 0),  # it was never seen on the other side
        ([280, 290, *[298, 302] * 20, 290, 280], 0, 0),
        ([280, 290, 300, 300, 310, 320, 310, 300, 290, 280], 1, 1),
        ([290, 310, 330, 350], 0, 1),  # before the track is confirmed
    ],
)
def test_lingering_on_a_line_counts_once(places, inwards, outwards):
    assert play(walk(*places))[-1].counts["door"] == {"in": inwards, "out": outwards}


@pytest.mark.parametrize("gap", [0, 1, 5])
def test_one_frame_detections_on_both_sides_count_nothing(gap):
    results = play([[box(290)], *[[]] * gap, [box(310)], *[[]] * 5] * 4)
    assert not ids(results)
    assert results[-1].counts["door"] == {"in": 0, "out": 0}


def test_passing_beyond_the_end_of_a_line_counts_nothing():
    results = play(walk(*range(250, 350, 10)), new_scene(["a=300,0,300,150", "b=300,150,300,400"]))
    assert results[-1].counts == {"a": {"in": 0, "out": 0}, "b": {"in": 0, "out": 1}}


def test_a_zone_is_entered_and_left_once():
    places = [170, 180, 190, *[198, 202] * 5, *range(210, 440, 10)]
    results = play(walk(*places), new_scene(None, YARD))
    assert [event.kind for result in results for event in result.events] == ["enter", "exit"]
    assert [results[index].counts["yard"]["inside"] for index in (2, 20, -1)] == [0, 1, 0]


def test_a_track_that_ends_in_a_zone_leaves_it():
    results = play(walk(*[300] * 5) + [[]] * 30, new_scene(None, YARD))
    assert [results[index].counts["yard"]["inside"] for index in (4, 8, -1)] == [1, 1, 0]


def test_weak_boxes_keep_a_track_alive_and_are_not_reported():
    weak = walk(*range(130, 330, 5), score=0.15)
    results = play(walk(115, 120, 125) + weak + walk(330))
    assert not any(result.detections for result in results[3:-1])
    assert results[-1].detections[0].track_id == 1
    assert play(walk(115, 120, 125) + [[]] * len(weak) + walk(330))[-1].detections[0].track_id != 1
    assert play(weak)[-1].counts["door"] == {"in": 0, "out": 0}


def test_one_object_under_two_labels_is_one_track():
    frames = [
        [box(x, kind=1, score=0.6), box(x + 1, kind=2, score=0.7 if x % 30 == 0 else 0.3)]
        for x in range(250, 350, 10)
    ]
    results = play(frames)
    assert [one.track_id for one in results[-1].detections] == [1, 1]
    assert [event.label for result in results for event in result.events] == ["car"]


def test_two_who_pass_each_other_keep_their_ids():
    frames = [[box(x), box(600 - x, 205, score=0.8)] for x in range(200, 400, 8)]
    results = play(frames)
    assert all([one.track_id for one in result.detections] == [1, 2] for result in results[2:])
    assert results[-1].counts["door"] == {"in": 1, "out": 1}


@pytest.mark.parametrize("seed", range(5))
def test_dropped_frames_do_no_harm(seed):
    steps = np.random.default_rng(seed).choice([1, 1, 1, 2, 5, 20], 200)
    times = [time for time in np.cumsum([0, 1, 1, *steps]) / 30 if time < 5]
    scene = new_scene()
    results = [scene.update(found([box(50 + 100 * time)]), time) for time in times]
    assert ids(results) == {1}
    assert results[-1].counts["door"] == {"in": 0, "out": 1}


@pytest.mark.parametrize("rate", [5, 30, 120])
def test_a_hidden_track_lasts_by_seconds(rate):
    def ids_after(seconds):
        return ids(
            play(walk(*[99] * 5) + [[]] * round(seconds * rate) + walk(*[99] * 5), rate=rate)
        )

    assert (ids_after(1), ids_after(4)) == ({1}, {1, 2})


@pytest.mark.parametrize("rate", [5, 30])
def test_an_object_that_moves_its_own_width_in_each_frame_is_tracked(rate):
    results = play(walk(*range(30, 600, 40), height=40), rate=rate)
    assert [result.detections[0].track_id for result in results[2:]] == [1] * 13


def test_boxes_past_the_limit_are_reported_with_no_id():
    crowd = [box(10 * (n % 60), 30 * (n // 60), width=9, height=9) for n in range(600)]
    scene = Scene(LABELS, Query(max_detections=None), parse_regions())
    last = play([crowd] * 3, scene)[-1]
    assert [one.track_id for one in last.detections] == [*range(1, 501), *[None] * 100]


def test_a_time_lapse_is_tracked():
    assert ids(play(walk(*range(100, 200, 10)), rate=0.1)) == {1}


def test_lines_keep_their_place_when_the_size_changes():
    scene, places = new_scene(), [*range(350, 240, -10), *range(240, 360, 10)]
    results = [
        scene.update(found([box(x)], scale=1 if index < 12 else 3), index / 10)
        for index, x in enumerate(places)
    ]
    assert (results[-1].width, results[-1].detections[0].box.x1) == (1800, 990)
    assert ids(results) == {1}
    assert [result.frame for result in results if result.events] == [7, 19]


def test_a_scene_carries_on_from_another():
    before = {"car": {"in": 5, "out": 0}, "person": {"in": 0, "out": 7}}
    counts = {"door": {"in": 5, "out": 7}}
    scene = new_scene(counts=counts, counts_by_class={"door": before}, first_id=40)
    results = play(walk(*range(250, 350, 10)), scene)
    assert (ids(results), results[-1].counts["door"]) == ({40}, {"in": 5, "out": 8})
    assert results[-1].counts_by_class["door"] == before | {"person": {"in": 0, "out": 8}}
    assert before["person"]["out"] == 7


@pytest.mark.parametrize("size", [None, (600, 400)])
def test_a_line_outside_the_picture_gets_a_warning(caplog, size):
    play([[], []], new_scene(["far=900,0,900,400", DOOR], size=size))
    assert ["'far'" in message for message in caplog.messages] == [True]


def test_memory_stays_level_over_many_short_tracks():
    scene = new_scene(zones=YARD)
    overlay = Overlay(scene)
    columns, rows = range(30, 600, 60), (50, 150, 250, 350)
    frames = [found([box(x, y, width=10, height=10) for x in columns]) for y in rows]

    def held_after(first, last):
        for index in range(first, last):
            overlay.follow(scene.update(frames[index // 3 % 4], index * 0.3))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = held_after(0, 180), held_after(180, 540)
    finally:
        tracemalloc.stop()
    assert scene.next_id == 1801
    assert after - before < 20_000


def test_the_overlay_has_boxes_trails_and_lines_at_any_size():
    scene = new_scene("Tür=300,0,300,400", YARD)
    overlay = Overlay(scene)
    for result in play(walk(*range(50, 160, 10)), scene):
        overlay.follow(result)
    picture = np.zeros((800, 1200, 3), np.uint8)
    overlay.draw(picture, result)
    assert tuple(picture[700, 600]) == tuple(picture[500, 800]) == YELLOW[::-1]
    assert tuple(picture[450, 340]) == tuple(picture[400, 180]) != (0, 0, 0)
    assert not picture[650:, :500].any()
