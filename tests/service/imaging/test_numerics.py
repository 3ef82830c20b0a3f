"""Resizing, decoding of boxes and NMS."""

import ctypes
import json
import mmap
import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.layers import run_layer
from tests.support.models import encode
from tests.support.parity import rows_of
from yoloserve.engines.conventions import Input
from yoloserve.engines.loaders.sources import load_model
from yoloserve.plugins.layers.yolo import YoloLayer
from yoloserve.service.imaging.decode import open_array, open_image
from yoloserve.service.imaging.nms import overlap, select_detections, suppress
from yoloserve.service.imaging.resize import to_input
from yoloserve.service.imaging.tiling import Window, merge
from yoloserve.service.query import Query
from yoloserve.service.results import Detections, ImageResult


@pytest.fixture(scope="module")
def model(blobs):
    return replace(load_model(blobs), width=416, height=416)


def select_rows(*arguments):
    return rows_of(select_detections(*arguments))


def decode_cell(*raw, **fields):
    """One cell of a grid of 10 x 5 with a stride of 32, and an anchor of 64 x 48."""
    sizes = {"yoloWidth": 10, "yoloHeight": 5, "inputMultiplier": 32, "anchors": (64, 48)}
    layer = YoloLayer(numAnchors=1, numClasses=3, allClasses=1, **sizes, **fields)
    x = np.zeros((1, 8, 5, 10), np.float32)
    x[0, : len(raw), 0, 0] = raw
    return run_layer(layer, x).reshape(-1, 8)[0]


def test_scale_x_y_reaches_past_the_cell():
    left, _, width, *_ = decode_cell(20, scaleXY=1.2)
    assert (left + width / 2) * 10 == pytest.approx(1.1)


def test_each_head_has_its_own_mask_as_written(tiny):
    anchors = [head.layer.anchors for head in load_model(tiny).output.heads]
    assert anchors == [(81, 82, 135, 169, 344, 319), (23, 27, 37, 58, 81, 82)]


def test_new_coords_takes_no_second_sigmoid():
    row = decode_cell(0.5, 0.5, 0.5, 0.5, 0.9, 0.8, newCoords=1, scaleXY=2)
    assert row[2:6] * [320, 160, 1, 1] == pytest.approx([64, 48, 0.9, 0.8])


def test_a_huge_width_or_a_nan_still_gives_valid_json(model):
    raws = [
        (0, 0, 100, 100, 9, 9),
        (np.nan, 0, 0, 0, 9, 9),
        (0, 0, 0, 0, np.nan),
        (0,) * 5 + (np.nan,),
    ]
    rows = np.stack([decode_cell(*raw) for raw in raws])
    found = ImageResult(150, 103, select_detections(rows, model, 150, 103, Query(0.6)), {})
    (only,) = json.loads(json.dumps(found.to_json("x", model.labels), allow_nan=False))[
        "detections"
    ]
    assert list(only["box"].values()) == [0, 0, 150, 103]
    assert 0.99 < only["confidence"] <= 1


@given(st.integers(1, 900), st.integers(1, 900))
def test_the_resize_is_darknets(model, width, height):
    picture = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    expected = picture / 255
    for axis, count in ((1, 48), (0, 32)):
        last = expected.shape[axis] - 1
        place = np.arange(count) * last / (count - 1)
        near, weight = place.astype(int), np.expand_dims(place % 1, (1 - axis, 2))
        far = expected.take(np.minimum(near + 1, last), axis)
        expected = expected.take(near, axis) * (1 - weight) + far * weight
    planes = to_input(picture, replace(model, width=48, height=32))
    np.testing.assert_allclose(planes, expected.transpose(2, 0, 1), atol=3e-4)


@pytest.mark.parametrize(("letterbox", "top", "rows"), [(False, 0, 416), (True, 65, 285)])
def test_stretch_and_letterbox_and_the_way_back(model, letterbox, top, rows):
    model = replace(model, input=Input("darknet" if letterbox else "stretch"))
    expected = np.full((3, 416, 416), 0.5)
    expected[:, top : top + rows] = 1
    np.testing.assert_allclose(
        to_input(np.full((103, 150, 3), 255, np.uint8), model), expected, 1e-6
    )
    quarter = [0.25, (208 - rows / 4) / 416, 0.5, rows / 2 / 416, 1, 1, 0, 0]
    (row,) = select_rows(np.array([quarter], np.float32), model, 150, 103, Query())
    assert row[2:] == pytest.approx([37.5, 25.75, 112.5, 77.25])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has MMX")
def test_a_library_that_leaves_mmx_in_use_does_not_change_the_input(model):
    picture = np.random.default_rng(0).integers(0, 256, (900, 9, 3), np.uint8)
    code = mmap.mmap(-1, 4, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(b"\x0f\xef\xc0\xc3")  # pxor mm0, mm0; ret
    use_mmx = ctypes.CFUNCTYPE(None)(np.frombuffer(code, np.uint8).ctypes.data)
    with ThreadPoolExecutor(1, initializer=use_mmx) as thread:
        planes = thread.submit(to_input, picture, model).result()
    np.testing.assert_array_equal(planes, to_input(picture, model))


def test_red_is_the_first_plane_by_every_decoder(model):
    red = np.full((16, 16, 3), (0, 0, 255), np.uint8)
    suffixes = (".png", ".jpg", ".webp", ".avif", ".bmp", ".tiff")
    for picture in [
        open_array(red).decode(),
        *(open_image(encode(red, s)).decode() for s in suffixes),
    ]:
        assert to_input(picture, model).mean(axis=(1, 2)) == pytest.approx([1, 0, 0], abs=0.01)


@pytest.mark.parametrize(("beta", "value", "kept"), [(None, 0.48, [0]), (0.6, 0.33, [0, 1])])
def test_the_cfgs_kind_of_nms(beta, value, kept):
    boxes = np.array([[0, 0, 100, 100], [35, 0, 135, 100]], np.float32)
    assert overlap(boxes[:1], boxes[1:], beta) == pytest.approx([value], abs=0.005)
    assert suppress(boxes, np.zeros(2), 0.45, beta, None).tolist() == kept


def test_one_box_can_have_two_labels(model):
    rows = np.array([[0, 0, 1, 1, 0.9, 0.7, 0, 0.8]], np.float32)
    found = select_rows(rows, model, 10, 10, Query())
    np.testing.assert_allclose(found[:, :2], [[2, 0.72], [0, 0.63]], 1e-6)


def test_agnostic_nms_keeps_the_best_of_any_class(model):
    rows = np.float32(
        [
            [0, 0, 0.5, 0.5, 0.9, 0.7, 0, 0.8],
            [0.01, 0, 0.5, 0.5, 0.9, 0, 0.6, 0],
            [0.5, 0.5, 0.5, 0.5, 0.9, 0, 0.5, 0],
        ]
    )
    assert select_rows(rows, model, 10, 10, Query())[:, 0].tolist() == [2, 0, 1, 1]
    found = select_rows(rows, model, 10, 10, Query(agnostic=True))
    np.testing.assert_allclose(found[:, :2], [[2, 0.72], [1, 0.45]], 1e-6)


@pytest.mark.parametrize(
    ("query", "classes"),
    [
        (Query(class_confidence=((0, 0.9),)), [1]),
        (Query(class_confidence=((2, 0.05),)), [0, 1, 2]),
        (Query(1, class_confidence=((1, 0.3),)), [1]),
        (Query(classes=(0, 1), class_confidence=((1, 0.6), (2, 0))), [0]),
        (Query(agnostic=True), [0]),
        (Query(agnostic=True, class_confidence=((0, 0.9),)), [1]),  # a dropped box hides none
    ],
)
def test_a_class_has_a_threshold_of_its_own(model, query, classes):
    rows = np.float32([[0, 0, 1, 1, 1, 0.8, 0.5, 0], [0, 0, 1, 1, 0.1, 0, 0, 1]])
    assert select_rows(rows, model, 10, 10, query)[:, 0].tolist() == classes


@pytest.mark.parametrize(
    ("left", "right", "box"),
    [
        ([85, 10, 95, 30], [5, 10, 15, 30], [85, 10, 95, 30]),
        ([50, 10, 100, 30], [0, 10, 50, 30], [50, 10, 130, 30]),
        ([90, 10, 100, 30], [10, 10, 60, 30], [90, 10, 140, 30]),
    ],
    ids=["two whole boxes", "two pieces", "a piece of a whole box"],
)
def test_tiles_that_disagree_on_the_class_give_one_agnostic_box(left, right, box):
    views = [Window(0, 0, 180, 100), Window(0, 0, 100, 100), Window(80, 0, 180, 100)]
    by_view = [
        Detections.empty(),
        Detections(np.array([0]), np.float32([0.6]), np.float32([left])),
        Detections(np.array([1]), np.float32([0.9]), np.float32([right])),
    ]
    assert len(merge(views, by_view, Query(tile=100))) == 2
    merged = merge(views, by_view, Query(tile=100, agnostic=True))
    assert (merged.class_ids.tolist(), merged.boxes.tolist()) == ([1], [box])


def test_a_cap_and_a_filter_keep_the_best(model):
    rows = np.random.default_rng(0).random((2000, 8), np.float32) * np.float32(
        [1, 1, 0.1, 0.1, 1, 1, 1, 1]
    )
    every = select_rows(rows, model, 640, 480, Query(0.001, max_detections=None))
    assert len(every) > 2000
    assert (np.diff(every[:, 1]) <= 0).all()
    limit = Query().nms_limit
    np.testing.assert_array_equal(select_rows(rows, model, 640, 480, Query(0.001)), every[:limit])
    green = select_rows(rows, model, 640, 480, Query(0.001, classes=(1,)))
    np.testing.assert_array_equal(green, every[every[:, 0] == 1][:limit])


@given(st.integers(0, 600), st.floats(0, 1), st.sampled_from([None, 0.6]), st.integers(1, 700))
def test_nms_equals_the_plain_greedy_loop(count, limit, beta, most):
    random = np.random.default_rng(count)
    corner, size = random.integers(0, 8, (2, count, 2)).astype(np.float32)
    boxes, classes = np.hstack([corner, corner + size]), random.integers(0, 3, count)
    table, kept = overlap(boxes[:, None], boxes, beta), []
    for index in range(count):
        if not ((classes[kept] == classes[index]) & (table[kept, index] > np.float32(limit))).any():
            kept.append(index)
    assert suppress(boxes, classes, limit, beta, most).tolist() == kept[:most]
