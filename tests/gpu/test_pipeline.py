"""The GPU's whole path against the OpenCV and NumPy one, which is its reference."""

import io
import logging
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support.models import blob_picture, encode
from tests.support.parity import partnered, rows_of, strict_misses
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.conventions import Input, Suppression
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.plugins.errors import OutOfGpuMemory
from yoloserve.service import Detector
from yoloserve.service.errors import RequestError
from yoloserve.service.imaging import tiling
from yoloserve.service.imaging.decode import open_image
from yoloserve.service.imaging.jpeg import read_baseline
from yoloserve.service.imaging.nms import select_detections
from yoloserve.service.imaging.resize import to_input
from yoloserve.service.pipeline.gpu import lane as lane_module
from yoloserve.service.pipeline.gpu import nvjpeg
from yoloserve.service.pipeline.gpu.device import GpuDevice
from yoloserve.service.pipeline.gpu.lane import GpuLane
from yoloserve.service.pipeline.job import Job, View
from yoloserve.service.pipeline.local import LocalPipeline
from yoloserve.service.query import Query

pytestmark = pytest.mark.usefixtures("gpu")

OPTIONS = Options(max_batch=4)
JPEG = encode(blob_picture((0, 1, 1), scale=4), ".jpg")


def open_pipeline(path, preprocess="auto"):
    backend = choose_backend("auto")
    return closing(LocalPipeline(load_model(path), backend, OPTIONS, preprocess=preprocess))


@pytest.fixture(scope="module")
def device(gpu, tiny):
    backend = choose_backend("auto")
    with closing(GpuDevice(load_model(tiny), backend, OPTIONS, "gpu", Fallbacks("tiny"))) as opened:
        yield opened


def views_of(device, picture, query):
    windows = tiling.windows(picture.shape[1], picture.shape[0], query)
    job = Job(None, query, windows=windows)
    return [View(job, index, one) for index, one in enumerate(device.place(picture, windows))]


def network_input(lane, slot):
    return lane.runner.stream.download(lane.runner.input[slot])


def fallback_counts(pipeline):
    return {entry["kind"]: entry["count"] for entry in pipeline.describe()["fallbacks"]}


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
    model = replace(
        load_model(tiny),
        input=Input("darknet" if letterbox else "stretch"),
        suppression=Suppression(beta=beta),
    )
    lane = GpuLane(model, device.lanes[0].runner)
    photos = sorted((shared / "data/photos").iterdir())[:3]
    views = [
        views_of(device, open_image(path.read_bytes()).decode(), asked)[0]
        for path, asked in zip(photos, [query, Query(), query], strict=True)
    ]
    for slot, (view, found) in enumerate(zip(views, lane.run(views).by_view, strict=True)):
        predictions, window = lane.runner.download_predictions(slot), view.window
        expected = select_detections(
            predictions, model, window.width, window.height, view.job.query
        )
        np.testing.assert_allclose(rows_of(found), rows_of(expected), rtol=1e-5, atol=0.01)


def test_a_slot_keeps_nothing_of_the_options_before(shared, tiny, device):
    model, lane = load_model(tiny), device.lanes[0]
    picture = open_image((shared / "data/photos/dog.jpg").read_bytes()).decode()
    queries = [
        Query(0.01, class_confidence=((16, 1.0),)),
        Query(0.01),
        Query(0.01, classes=(2, 7), agnostic=True),
        Query(0.5, class_confidence=((2, 0.001),)),
    ]
    for batch in (queries, queries[::-1], queries[:1], queries[1:]):
        views = [views_of(device, picture, query)[0] for query in batch]
        for slot, found in enumerate(lane.run(views).by_view):
            predictions = lane.runner.download_predictions(slot)
            expected = select_detections(predictions, model, 768, 576, batch[slot])
            np.testing.assert_allclose(rows_of(found), rows_of(expected), rtol=1e-5, atol=0.01)


@pytest.mark.parametrize("letterbox", [False, True])
def test_every_jpeg_reaches_the_network_as_on_the_cpu(shared, tiny, device, letterbox):
    model, differences = (
        replace(load_model(tiny), input=Input("darknet" if letterbox else "stretch")),
        {},
    )
    lane = GpuLane(model, device.lanes[0].runner)
    files = {p.name: p.read_bytes() for p in sorted((shared / "data/images").glob("*.jpg"))}
    small, large = (Image.fromarray(blob_picture((0, 1, 1), scale=n)) for n in (2, 9))
    small.save(two_pictures := io.BytesIO(), "MPO", save_all=True, append_images=[large])
    files |= {"padded": JPEG + bytes(7), "two pictures": two_pictures.getvalue()}
    jpegs = {name: jpeg for name, data in files.items() if (jpeg := read_baseline(data))}
    pictures = device.jpeg_decoders[0].decode(list(jpegs.values()))
    for name, picture in zip(jpegs, pictures, strict=True):
        if picture is not None:
            expected = open_image(files[name]).decode()
            assert (picture.height, picture.width) == expected.shape[:2], name
            job = Job(None, windows=tiling.windows(picture.width, picture.height, Query()))
            lane.run([View(job, 0, picture)])
            error = network_input(lane, 0) - to_input(expected, model)
            differences[name] = round(255 * float(np.abs(error).mean()), 2)
    print(differences)
    assert {"padded", *(f"exif_{n}.jpg" for n in range(1, 9))} <= differences.keys()
    assert max(differences.values()) < 2


@pytest.mark.parametrize("shape", [(700, 900, 3), (700, 900, 1), (1, 1, 3), (2, 200_000, 3)])
def test_the_views_of_a_picture_from_the_cpu_are_resized_as_there(tiny, device, shape):
    model, lane = load_model(tiny), device.lanes[0]
    picture = np.random.default_rng(0).integers(0, 256, shape, np.uint8)[::-1]
    views = views_of(device, picture, Query(tile=500 if shape[0] == 700 else None))[-4:]
    lane.run(views)
    for slot, view in enumerate(views):
        expected = to_input(view.window.crop(picture), model)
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


def test_a_jpeg_that_the_gpu_refuses_is_answered_by_the_cpu_and_said_once(
    blobs, monkeypatch, caplog
):
    sampling = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    unusual = cv2.imencode(".jpg", blob_picture((0, 1, 1), scale=4), sampling)[1].tobytes()

    def fail(*_):
        raise nvjpeg.NvJpegError("status 3")

    with open_pipeline(blobs) as pipeline, caplog.at_level(logging.WARNING):
        expected = rows_of(pipeline.submit(JPEG, Query()).result(60).detections)
        assert "jpeg_on_cpu" not in fallback_counts(pipeline)
        assert pipeline.device.jpeg_decoders[0].decode([read_baseline(unusual)]) == [None]
        results = [pipeline.submit(unusual, Query()).result(60)]
        monkeypatch.setattr(nvjpeg.NvJpeg, "decode", fail)
        results.append(pipeline.submit(JPEG, Query()).result(60))
        assert fallback_counts(pipeline)["jpeg_on_cpu"] == 2
    assert [partnered(expected, rows_of(result.detections)) for result in results] == [1, 1]
    assert caplog.text.count("the CPU decodes a JPEG") == 1


def test_with_no_jpeg_hardware_the_cpu_decodes_and_says_so(blobs, monkeypatch):
    monkeypatch.setattr(nvjpeg, "BACKEND_HARDWARE", 99)
    with open_pipeline(blobs) as pipeline:
        assert len(pipeline.submit(JPEG, Query()).result(60).detections) == 1
        assert fallback_counts(pipeline)["no_gpu_decoder"] == 1


def test_a_picture_that_does_not_fit_the_gpu_is_resized_on_the_cpu(blobs, monkeypatch):
    upload = GpuDevice._upload

    def only_planes(device, array):
        if array.dtype == np.uint8:
            raise OutOfGpuMemory("full")
        return upload(device, array)

    with open_pipeline(blobs) as pipeline:
        monkeypatch.setattr(GpuDevice, "_upload", only_planes)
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
