"""YoloLayer's kernels, run on the CPU, against NumPy."""

import numpy as np
import pytest

from tests.support.host_gpu import tensor_of, use_host_gpu
from tests.support.layers import CASES
from yoloserve.plugins.layers.yolo import YoloLayer

HEADS = [case for case in CASES if isinstance(case.layer, YoloLayer)]
BY_ROWS = [case for case in HEADS if case.layer.allClasses and case.layer.channelsLast]


@pytest.fixture
def decode(monkeypatch):
    use_host_gpu(monkeypatch)

    def run(case, threshold=None):
        layer = YoloLayer.from_fields(case.layer.fields())  # a layer keeps its GPU memory
        head = np.ascontiguousarray(case.inputs("float32")[0])
        output = np.full(layer.result_shape(head.shape), np.nan, np.float32)
        layer.enqueue([tensor_of(head)], tensor_of(output), 0, 0, threshold)
        return output

    return run


@pytest.mark.parametrize("case", HEADS, ids=lambda case: case.name)
def test_it_agrees_with_numpy(decode, case):
    np.testing.assert_allclose(decode(case), case.expected("float32"), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", BY_ROWS, ids=lambda case: case.name)
def test_only_boxes_above_the_threshold_get_their_classes(decode, case):
    whole = decode(case).reshape(-1, 5 + case.layer.numClasses)
    threshold = np.sort(whole[:, 4])[[len(whole) // 2]]  # one box has exactly this
    found = decode(case, tensor_of(threshold)).reshape(whole.shape)
    whole[whole[:, 4] <= threshold, 5:] = np.nan
    np.testing.assert_array_equal(found, whole)
