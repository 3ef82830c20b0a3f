"""The GPU's NMS kernels and the lane that feeds them, run on the CPU, against NumPy's NMS."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.host_gpu import HostRunner, run_picture, use_host_gpu
from tests.support.parity import rows_of
from yoloserve.engines.conventions import Input, Suppression
from yoloserve.engines.graph.outputs import DecodedBoxes
from yoloserve.engines.loaders.sources import load_model
from yoloserve.service.imaging.nms import select_detections
from yoloserve.service.imaging.tiling import Window
from yoloserve.service.pipeline.gpu.lane import GpuLane
from yoloserve.service.query import Query

BOXES, CLASSES = 150, 40  # more classes than a warp has lanes
WIDTH, HEIGHT = 50, 30
PLAIN = Query(0.7)


def crowd(seed):
    """Boxes round five places, each with several likely classes."""
    random = np.random.default_rng(seed)
    places = random.uniform(-0.1, 0.8, (5, 2))[random.integers(0, 5, BOXES)]
    corners = places + random.normal(0, 0.03, (BOXES, 2))
    sizes, objectness = random.uniform(0.2, 0.3, (BOXES, 2)), random.uniform(0, 1, (BOXES, 1))
    probabilities = random.uniform(0, 1, (BOXES, CLASSES)) ** 4
    return np.hstack([corners, sizes, objectness, probabilities]).astype(np.float32)


@pytest.fixture
def model(blobs, monkeypatch):
    use_host_gpu(monkeypatch)
    labels = tuple(map(str, range(CLASSES)))
    return replace(
        load_model(str(blobs)),
        width=16,
        height=16,
        labels=labels,
        output=DecodedBoxes(BOXES, CLASSES),
    )


def lane_for(model, predictions):
    return GpuLane(model, HostRunner(model, lambda inputs: np.stack(predictions[: len(inputs)])))


def run(lane, queries):
    views = [(Window(0, 0, WIDTH, HEIGHT), query) for query in queries]
    return run_picture(lane, np.zeros((HEIGHT, WIDTH, 3), np.uint8), views)


def assert_as_numpy(found, predictions, model, query):
    expected = select_detections(predictions, model, WIDTH, HEIGHT, query)
    assert len(expected) > 0
    np.testing.assert_allclose(rows_of(found), rows_of(expected), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("letterbox", "beta"), [(False, 0.6), (True, None)])
@pytest.mark.parametrize(
    "query",
    [
        Query(0.5, max_detections=2),
        Query(0.5, agnostic=True),
        Query(0.001, 0.6, agnostic=True),  # several rounds of candidates
        Query(0.0, classes=(0, 16, 39)),
        Query(0.6, class_confidence=((0, 0.001), (16, 0.99), (39, 0.0))),  # lower and higher
        Query(1.0, class_confidence=((33, 0.0),)),
        Query(0.3, classes=(1, 7, 35), class_confidence=((2, 0.0), (7, 0.01)), agnostic=True),
    ],
    ids=repr,
)
def test_each_slot_gets_what_its_own_options_ask_for(model, query, letterbox, beta):
    model = replace(
        model,
        input=Input("darknet" if letterbox else "stretch"),
        suppression=Suppression(beta=beta),
    )
    predictions, queries = [crowd(seed) for seed in range(4)], [query, PLAIN, query]
    for slot, found in enumerate(run(lane_for(model, predictions), queries)):
        assert_as_numpy(found, predictions[slot], model, queries[slot])


@pytest.mark.parametrize(
    ("fit", "own"),
    [
        ("yolov5", Suppression(one_label=True)),
        ("corner", Suppression(one_label=True)),
        ("ultralytics", Suppression(iou=1, most=30)),
        ("centre", Suppression(one_label=True, iou=0.7, agnostic=True, confidence=0.6, most=1)),
    ],
    ids=str,
)
def test_each_family_gets_its_own_suppression_and_way_back(model, fit, own):
    model = replace(model, input=Input(fit), suppression=own)
    predictions = [crowd(seed) for seed in range(4)]
    predictions[0][::7, 2], predictions[0][2::7, 6] = np.inf, np.nan
    queries = [
        Query(0.5, max_detections=20),
        Query(0.5, agnostic=True),
        Query(0.3, classes=tuple(range(20, 40))),
        Query(0.9, class_confidence=((0, 0.001), (16, 0.99), (39, 0.0))),
    ]
    for slot, found in enumerate(run(lane_for(model, predictions), queries)):
        assert_as_numpy(found, predictions[slot], model, queries[slot])


def test_a_slot_keeps_nothing_of_the_options_before(model):
    predictions = [crowd(seed) for seed in range(4)]
    lane = lane_for(model, predictions)
    queries = [
        Query(0.7, class_confidence=((16, 0.1),)),
        PLAIN,
        Query(0.1, classes=(2, 7), agnostic=True),
        Query(0.8, class_confidence=((2, 0.01),)),
    ]
    for batch in (queries, queries[::-1], queries[:1], queries[1:]):
        for slot, found in enumerate(run(lane, batch)):
            assert_as_numpy(found, predictions[slot], model, batch[slot])


def test_equal_scores_and_broken_boxes_are_treated_as_by_numpy(model):
    predictions = crowd(0)
    predictions[:, 4:] = predictions[:, 4:].round(1)
    predictions[::7, 2], predictions[1::7, 0], predictions[2::7, 6] = np.inf, np.nan, np.nan
    query = Query(0.001, 0.6, agnostic=True)
    (found,) = run(lane_for(model, [predictions] * 4), [query])
    assert_as_numpy(found, predictions, model, query)
