import pytest

from yoloserve.service.errors import BadOption
from yoloserve.service.video.regions import Line, Regions, Zone, parse_regions


@pytest.mark.parametrize(
    "given",
    [
        "door=1,2,30,40",
        [" door = 1, 2, 30.0, 40 "],
        {"door": "1,2,30,40"},
        {"door": (1, 2, 30, 40)},
        {"door": [[1, 2], [30, 40]]},
    ],
)
def test_the_ways_to_write_a_line(given):
    assert parse_regions(given) == Regions(lines=(Line("door", (1, 2), (30, 40)),))


def test_a_zone():
    assert parse_regions(zones="a=0,0,9,0,9,9").zones == (Zone("a", ((0, 0), (9, 0), (9, 9))),)


@pytest.mark.parametrize(
    ("lines", "zones", "cause"),
    [
        ("1,2,3,4", None, "has no name"),
        ("=1,2,3,4", None, "needs a name"),
        ("a\x1b=1,2,3,4", None, "needs a name"),
        ("a=1,2,3", None, "not pairs of numbers"),
        ("a=", None, "not pairs of numbers"),
        ("a=1,2,3,x", None, "not pairs of numbers"),
        ({"a": {"x": 1}}, None, "not pairs of numbers"),
        ("a=1,2,3,nan", None, "no place"),
        ("a=0.5,0,0.5,1", None, "not fractions"),
        ("a=5,5,5,5", None, "two different points"),
        ("a=1,2,3,4,5,6", None, "two different points"),
        (None, "a=0,0,9,9", "has 2 corners"),
        (None, "a=0,0,5,5,9,9", "no area"),
        ("a=1,2,3,4", "a=0,0,9,0,9,9", "its own name"),
        ([f"{n}=1,2,3,4" for n in range(65)], None, "the limit is 64"),
    ],
)
def test_a_mistake_is_named(lines, zones, cause):
    with pytest.raises(BadOption, match=cause):
        parse_regions(lines, zones)
