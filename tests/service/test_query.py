"""Classes and their thresholds, as users write them."""

import pytest

from yoloserve.service.errors import BadOption
from yoloserve.service.query import class_confidences

LABELS = ("person", "traffic light", "sign:stop", "Person")


@pytest.mark.parametrize(
    ("wanted", "pairs"),
    [
        (None, ()),
        ("", ()),
        (" Traffic Light : .4 , ", ((1, 0.4),)),
        ("2:1,person:0.6", ((0, 0.6), (2, 1), (3, 0.6))),
        ("sign:stop:0", ((2, 0),)),
        ("1:0.2,traffic light:0.3", ((1, 0.3),)),
        ({"traffic light": 0.4, 0: 0.1}, ((0, 0.1), (1, 0.4))),
    ],
)
def test_thresholds_by_class(wanted, pairs):
    assert class_confidences(wanted, LABELS) == pairs


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ("person", "not LABEL:NUMBER"),
        ("person:0,6", "with a point"),
        ("person:60", "person has '60'; it must be a number from 0 to 1"),
        ("person:nan", "from 0 to 1"),
        ("person:", "from 0 to 1"),
        ({"person": None}, "from 0 to 1"),
        ("dog:0.5", "'dog' is neither"),
        (":0.5", "'' is neither"),
        (0.5, "not a mapping"),
    ],
)
def test_a_bad_threshold_is_named(wanted, cause):
    with pytest.raises(BadOption, match=f"^class_confidence.*{cause}"):
        class_confidences(wanted, LABELS)
