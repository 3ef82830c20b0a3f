"""The GPU's whole path against the OpenCV and NumPy one, which is its reference."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from tests.gpu.support import JPEG, dog, fallback_counts, network_input, open_pipeline, variant
from tests.support.models import blob_picture, encode
from tests.support.parity import partnered, rows_of, strict_misses
from yoloserve.engines.errors import EngineError
from yoloserve.engines.loaders.sources import load_model
from yoloserve.plugins.errors import OutOfGpuMemory
from yoloserve.service import Detector
from yoloserve.service.errors import RequestError
from yoloserve.service.imaging import tiling
from yoloserve.service.imaging.nms import select_detections
from yoloserve.service.imaging.resize import to_input
from yoloserve.service.pipeline.gpu import lane as lane_module
from yoloserve.service.pipeline.gpu.comparison import run_views
from yoloserve.service.pipeline.gpu.device import GpuDevice
from yoloserve.service.pipeline.gpu.lane import GpuLane
from yoloserve.service.pipeline.gpu.records import Layout
from yoloserve.service.query import Query

pytestmark = pytest.mark.usefixtures("gpu")

DOG = tiling.Window(0, 0, 768, 576)


def run(device, lane, picture, views):
    picture = np.ascontiguousarray(picture)
    height, width, channels = picture.shape
    block = device.upload(picture.ctypes.data, picture.nbytes)
    return run_views(lane, Layout.dense(width, height, channels), block.address, views)


@pytest.mark.parametrize(("letterbox", "beta"), [(False, 0.6), (True, None)])
@pytest.mark.parametrize(
    "query",
    [
        Query(),
        Query(0.005, max_detections=None),
        Query(1e-7, 0.3),  # several rounds of candidates
        Query(1e-7, 0.0, classes=(0, 16, 79)),
        Query(0.01, max_detections=2),
        Query(1.0),
        Query(0.005, agnostic=True, max_detections=None),
        Query(1e-7, 0.3, agnostic=True),
        Query(0.1, class_confidence=((0, 0.001), (16, 0.99), (79, 1e-7))),  # lower and higher
        Query(1.0, class_confidence=((2, 0.0),)),
        Query(0.01, classes=(1, 7, 16), class_confidence=((2, 0.0), (7, 1e-4)), agnostic=True),
    ],
    ids=repr,
)
def test_nms_kernels_agree_with_numpy(shared, tiny, device, query, letterbox, beta):
    model = variant(load_model(tiny), letterbox, beta)
    lane = GpuLane(model, device.lanes[0].runner)
    views = [(DOG, query), (tiling.Window(9, 9, 500, 570), Query()), (DOG._replace(top=99), query)]
    for slot, found in enumerate(run(device, lane, dog(shared), views)):
        predictions, (window, asked) = lane.runner.download_predictions(slot), views[slot]
        expected = select_detections(predictions, model, window.width, window.height, asked)
        np.testing.assert_allclose(rows_of(found), rows_of(expected), rtol=1e-5, atol=0.01)


def test_a_slot_keeps_nothing_of_the_options_before(shared, tiny, device):
    model, lane = load_model(tiny), device.lanes[0]
    queries = [
        Query(0.01, class_confidence=((16, 1.0),)),
        Query(0.01),
        Query(0.01, classes=(2, 7), agnostic=True),
        Query(0.5, class_confidence=((2, 0.001),)),
    ]
    for batch in (queries, queries[::-1], queries[:1], queries[1:]):
        results = run(device, lane, dog(shared), [(DOG, query) for query in batch])
        lane.runner.enqueue(lane.runner.batch_for(len(batch)))  # for every box's classes
        for slot, found in enumerate(results):
            predictions = lane.runner.download_predictions(slot)
            expected = select_detections(predictions, model, 768, 576, batch[slot])
            np.testing.assert_allclose(rows_of(found), rows_of(expected), rtol=1e-5, atol=0.01)


@pytest.mark.parametrize("shape", [(700, 900, 3), (700, 900, 1), (1, 1, 3), (2, 200_000, 3)])
def test_the_views_of_a_picture_from_the_cpu_are_resized_as_there(tiny, device, shape):
    model, lane = load_model(tiny), device.lanes[0]
    picture = np.random.default_rng(0).integers(0, 256, shape, np.uint8)[::-1]
    query = Query(tile=500 if shape[0] == 700 else None)
    windows = tiling.windows(shape[1], shape[0], query)[-4:]
    run(device, lane, picture, [(window, query) for window in windows])
    for slot, window in enumerate(windows):
        expected = to_input(window.crop(picture), model)
        np.testing.assert_allclose(network_input(lane, slot), expected, atol=0.002)


@pytest.mark.parametrize("preprocess", ["gpu", "opencv"])
def test_tiles_find_what_they_do_on_the_cpu(shared, tiny, preprocess):
    data = (shared / "data/photos/dog.jpg").read_bytes()
    with Detector(tiny, backend="cpu") as detector:
        expected = rows_of(detector.detect(data, tile=400, confidence=0.4))
    with open_pipeline(tiny, preprocess) as pipeline:
        found = pipeline.submit(data, Query(0.4, tile=400)).result(60).detections
    assert partnered(expected, rows_of(found)) >= len(expected) - 1 >= 3


def test_many_requests_that_overflow_the_kernels_all_finish(shared, tiny):
    photo, query = (shared / "data/photos/dog.jpg").read_bytes(), Query(0, max_detections=1100)
    with open_pipeline(tiny) as pipeline:
        futures = [pipeline.submit(photo, query) for _ in range(20)]
        assert {len(future.result(120).detections) for future in futures} == {1100}
        assert fallback_counts(pipeline)["nms_on_cpu"] == 20


@pytest.mark.parametrize("preprocess", ["gpu", "opencv"])
def test_a_mixed_batch_keeps_each_request_apart(blobs, preprocess):
    bad = [JPEG[: len(JPEG) // 2], b"text\xff\xd9", JPEG[:200] + b"\xff\xd9"]
    with open_pipeline(blobs, preprocess) as pipeline:
        for count in (8, 3):
            pictures = [
                blob_picture((i % 3, i % 6, 2), (1, 0, 0, 0.6), scale=i + 2) for i in range(count)
            ]
            images = [encode(p, ".png" if i % 4 == 3 else ".jpg") for i, p in enumerate(pictures)]
            queries = [Query(0.8 if i % 2 else 0.1) for i in range(count)]
            with ThreadPoolExecutor(2) as pool:
                failing = pool.map(lambda data: pipeline.submit(data, Query()), bad)
                futures = list(map(pipeline.submit, images, queries))
            wait(futures)
            assert all(isinstance(future.exception(), RequestError) for future in failing)
            for i, future in enumerate(futures):
                side, rows = 32 * (i + 2), rows_of(future.result().detections)
                assert len(rows) == 2 - i % 2
                box = np.array([i % 6, 2, i % 6 + 1, 3]) * side
                assert strict_misses([[i % 3, rows[0, 1], *box]], rows[:1]) == 0


def test_a_picture_that_does_not_fit_the_gpu_is_resized_on_the_cpu(blobs, monkeypatch):
    def only_planes(device, address, size, upload=GpuDevice.upload):
        if size == blob_picture().nbytes:
            raise OutOfGpuMemory("full")
        return upload(device, address, size)

    with open_pipeline(blobs) as pipeline:
        monkeypatch.setattr(GpuDevice, "upload", only_planes)
        assert len(pipeline.submit(blob_picture((0, 1, 1)), Query()).result(60).detections) == 1
        assert fallback_counts(pipeline)["resize_on_cpu"] == 1


@pytest.mark.parametrize(
    ("kernel", "right", "wrong", "step"),
    [
        ("RESIZE", "1.0f / 255", "1.0f / 250", "resize"),
        ("NMS", "> slot.iou", "> 2 * slot.iou", "NMS"),
    ],
)
def test_a_wrong_kernel_is_never_served(tiny, tmp_path, monkeypatch, kernel, right, wrong, step):
    source = getattr(lane_module, kernel)
    (tmp_path / "slot.cuh").write_text(source.with_name("slot.cuh").read_text())
    (tmp_path / source.name).write_text(source.read_text().replace(right, wrong))
    monkeypatch.setattr(lane_module, kernel, tmp_path / source.name)
    with pytest.raises(EngineError, match=f"the GPU's {step} differs"):
        open_pipeline(tiny)


def test_closing_frees_the_gpus_memory(gpu, tiny):
    free, closed = [], []
    for _ in range(4):
        with open_pipeline(tiny) as pipeline:
            pipeline.submit(JPEG, Query(tile=300)).result(60)
            pipeline.submit(blob_picture(scale=30), Query()).result(60)
            in_use = gpu.free_memory()
        closed.append(pipeline)  # closing must do it, and not the garbage collector
        free.append(gpu.free_memory())
    assert free[-1] - in_use > 100 << 20
    assert free[0] - free[-1] < 20 << 20
