import numpy as np
import pytest

from yoloserve.engines.quantize.agreement import agreement
from yoloserve.service.results import Detections

BOX, OTHER = (0, 0, 10, 10), (50, 50, 60, 60)


def found(*rows):
    table = np.array([(kind, score, *box) for kind, score, box in rows], float).reshape(-1, 6)
    return Detections(table[:, 0].astype(int), table[:, 1], table[:, 2:])


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([(0, 0.8, BOX)], 1),
        ([(0, 0.4, BOX)], 0.5),
        ([(0, 0.8, (0, 0, 10, 8))], 0.8),
        ([(1, 0.8, BOX)], 0),
        ([], 0),
        ([(0, 0.8, BOX), (0, 0.2, OTHER)], 0.8),
        ([(0, 0.8, BOX), (0, 0.8, BOX)], 0.5),
        ([(0, 0.8, BOX), (0, 0.09, OTHER)], 1),
    ],
)
def test_each_kind_of_difference_counts_by_its_weight(actual, expected):
    assert agreement([(found((0, 0.8, BOX)), found(*actual))]) == pytest.approx(expected)


def test_a_score_that_crosses_the_threshold_is_no_loss():
    assert agreement([(found((0, 0.101, BOX)), found((0, 0.099, BOX)))]) > 0.98
