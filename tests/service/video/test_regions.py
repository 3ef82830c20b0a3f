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


@pytest.mark.parametrize(
    "given",
    [
        "a:b=c=1,2,30,40:anchor=feet:classes=person,car",
        "a:b=c = 1, 2, 30, 40 : Classes = person, car : ANCHOR = Feet",
        {"a:b=c": {"points": [1, 2, 30, 40], "anchor": "feet", "classes": ["person", "car"]}},
        {"a:b=c": {"Points": "1,2,30,40", "anchor": "feet", "classes": "person,car"}},
    ],
)
def test_the_ways_to_write_its_settings(given):
    assert parse_regions(given).lines == (
        Line("a:b=c", (1, 2), (30, 40), "feet", ("person", "car")),
    )


def test_the_anchor_is_for_those_that_have_none():
    regions = parse_regions("a=1,2,3,4:anchor=center", "b=0,0,9,0,9,9", anchor="feet")
    assert (regions.lines[0].anchor, regions.zones[0].anchor) == ("centre", "feet")


@pytest.mark.parametrize(
    "corners",
    [
        "0,0,90,0,90,90,0,0",  # closed by its first corner
        "0,0,90,0,90,0,90,90,45,20,0,90",  # a double click, and a dent
        "0,0,90,0,90,90,0,90,0,0,30,30,30,60,60,60,60,30,30,30",  # round a hole
    ],
)
def test_sides_may_touch(corners):
    assert parse_regions(zones=f"a={corners}").zones


def test_a_mask_is_checked_as_a_zone_is():
    with pytest.raises(BadOption, match="the privacy mask 'a' has sides that cross"):
        parse_regions(privacy_masks="a=30,10,160,10,30,86,160,86")
    with pytest.raises(BadOption, match="the mask 'a': the setting classes is unknown"):
        parse_regions(masks="a=0,0,9,0,9,9:classes=car")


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
        (None, {"a": [[0, 0, 50, 0, 50, 50], [40, 90, 20, 90, 0, 70]]}, "not pairs of numbers"),
        ("a=1,2,3,x", None, "not pairs of numbers"),
        ({"a": {"x": 1}}, None, "x is unknown; the settings are points, anchor, classes"),
        ({"a": {"anchor": "feet"}}, None, "it has no points"),
        ("a=1,2,3,4:ancor=feet", None, "the line 'a': .* ancor is unknown; did you mean anchor"),
        ("a=1,2,3,4:anchor=head", None, "'head'; it must be feet or centre"),
        ("a=1,2,3,4:feet", None, "write each setting once"),
        (None, "a=30,10,160,10,30,86,160,86", "cross: those from 160,10 to 30,86 and from 160,86"),
        (None, "a=50,0,80,90,0,35,100,35,20,90", "sides that cross"),
        (None, "a=0,0,9,0,9,9,0,0,9,0,9,9", "each corner once"),
        (None, "a=0,0,90,0,90,90,90,0", "no area"),
        (None, "a=0,0,33.3,10,100,30", "no area"),
        (None, "a=0,0,1.02,0,1,1", "not fractions"),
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
