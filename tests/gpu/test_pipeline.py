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
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.plugins.cuda import Stream
from yoloserve.plugins.errors import OutOfGpuMemory
from yoloserve.service import Detector
from yoloserve.service.errors import RequestError
from yoloserve.service.imaging import tiling
from yoloserve.service.imaging.decode import open_image
from yoloserve.service.imaging.jpeg import read_baseline
from yoloserve.service.imaging.nms import select_detections
from yoloserve.service.imaging.resize import to_input
from yoloserve.service.imaging.tiff import exif_orientation
from yoloserve.service.pipeline.gpu import lane as lane_module
from yoloserve.service.pipeline.gpu import nvjpeg
from yoloserve.service.pipeline.gpu.comparison import run_views
from yoloserve.service.pipeline.gpu.device import GpuDevice
from yoloserve.service.pipeline.gpu.jpeg_decoder import JpegDecoder
from yoloserve.service.pipeline.gpu.lane import GpuLane
from yoloserve.service.pipeline.gpu.memory import PictureMemory
from yoloserve.service.pipeline.gpu.records import Layout
from yoloserve.service.pipeline.local import LocalPipeline
from yoloserve.service.query import Query

pytestmark = pytest.mark.usefixtures("gpu")

OPTIONS = Options(max_batch=4)
JPEG = encode(blob_picture((0, 1, 1), scale=4), ".jpg")
DOG = tiling.Window(0, 0, 768, 576)


def open_pipeline(path, preprocess="auto"):
    backend = choose_backend("auto")
    return closing(LocalPipeline(load_model(path), backend, OPTIONS, preprocess=preprocess))


@pytest.fixture(scope="module")
def device(gpu, tiny):
    backend = choose_backend("auto")
    with closing(GpuDevice(load_model(tiny), backend, OPTIONS, "gpu", Fallbacks("tiny"))) as opened:
        yield opened


def run(device, lane, picture, views):
    picture = np.ascontiguousarray(picture)
    height, width, channels = picture.shape
    block = device.upload(picture.ctypes.data, picture.nbytes)
    return run_views(lane, Layout.dense(width, height, channels), block.address, views)


def variant(model, letterbox, beta=None):
    own = replace(model.input, fit="darknet") if letterbox else model.input
    return replace(model, input=own, suppression=replace(model.suppression, beta=beta))


def dog(shared):
    return open_image((shared / "data/photos/dog.jpg").read_bytes()).decode()


def network_input(lane, slot):
    return lane.runner.stream.download(lane.runner.input[slot])


def fallback_counts(pipeline):
    return {one.kind: one.count for one in pipeline.fallbacks.so_far()}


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
        for slot, found in enumerate(run(device, lane, dog(shared), [(DOG, q) for q in batch])):
            predictions = lane.runner.download_predictions(slot)
            expected = select_detections(predictions, model, 768, 576, batch[slot])
            np.testing.assert_allclose(rows_of(found), rows_of(expected), rtol=1e-5, atol=0.01)


@pytest.mark.parametrize("letterbox", [False, True])
def test_every_jpeg_reaches_the_network_as_on_the_cpu(shared, tiny, device, letterbox):
    model, differences = (
        variant(load_model(tiny), letterbox),
        {},
    )
    lane = GpuLane(model, device.lanes[0].runner)
    files = {p.name: p.read_bytes() for p in sorted((shared / "data/images").glob("*.jpg"))}
    small, large = (Image.fromarray(blob_picture((0, 1, 1), scale=n)) for n in (2, 9))
    small.save(two_pictures := io.BytesIO(), "MPO", save_all=True, append_images=[large])
    files |= {"padded": JPEG + bytes(7), "two pictures": two_pictures.getvalue()}
    jpegs = {name: jpeg for name, data in files.items() if (jpeg := read_baseline(data))}
    places = {name: np.frombuffer(jpeg.data, np.uint8).ctypes.data for name, jpeg in jpegs.items()}
    columns = np.array([(places[n], one.length, one.width, one.height) for n, one in jpegs.items()])
    blocks = device.decoders.batched[0].decode(*columns.T)
    for (name, jpeg), block in zip(jpegs.items(), blocks, strict=True):
        if block is not None:
            expected = open_image(files[name]).decode()
            layout = Layout.dense(jpeg.width, jpeg.height, 3)
            layout = layout.upright(exif_orientation(jpeg.exif) if jpeg.exif else 1)
            assert (layout.height, layout.width) == expected.shape[:2], name
            run_views(lane, layout, block.address, [(tiling.Window(0, 0, *layout[:2]), Query())])
            error = network_input(lane, 0) - to_input(expected, model)
            differences[name] = round(255 * float(np.abs(error).mean()), 2)
    print(differences)
    assert {"padded", *(f"exif_{n}.jpg" for n in range(1, 9))} <= differences.keys()
    assert max(differences.values()) < 2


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
        results = [pipeline.submit(unusual, Query()).result(60)]
        monkeypatch.setattr(nvjpeg.NvJpeg, "decode", fail)
        results.append(pipeline.submit(JPEG, Query()).result(60))
        assert fallback_counts(pipeline)["jpeg_on_cpu"] == 2
    assert [partnered(expected, rows_of(result.detections)) for result in results] == [1, 1]
    assert caplog.text.count("the CPU decodes a JPEG") == 1


def test_odd_jpegs_in_one_batch_get_the_cpus_pixels_or_go_there(tiny, device):
    model, lane, files = load_model(tiny), device.lanes[0], []
    for size in [(1, 1), (7, 9), (16, 16), (33, 17), (9000, 8), (8, 9000), (640, 426)]:
        for kind in ("444", "422", "440", "420"):
            sampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{kind}")
            options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling, cv2.IMWRITE_JPEG_RST_INTERVAL, 3]
            picture = cv2.resize(np.array([[[40, 90, 200], [50, 99, 190]]], np.uint8), size)
            files.append((cv2.imencode(".jpg", picture, options)[1], size))
    columns = np.array([(file.ctypes.data, file.nbytes, *size) for file, size in files])
    blocks = device.decoders.batched[0].decode(*columns.T)
    print([size for (_, size), block in zip(files, blocks, strict=True) if not block])
    assert all(blocks[-4:])
    for (file, size), block in zip(files, blocks, strict=True):
        if block:
            run_views(
                lane, Layout.dense(*size, 3), block.address, [(tiling.Window(0, 0, *size), Query())]
            )
            expected = to_input(open_image(file.tobytes()).decode(), model)
            assert np.abs(network_input(lane, 0) - expected).mean() < 2 / 255, size


@pytest.mark.parametrize(
    ("backend", "is_progressive"), [("HYBRID", False), ("HYBRID", True), ("CUDA", False)]
)
def test_nvjpegs_software_gives_the_cpus_pixels_in_a_mixed_batch(
    gpu, shared, backend, is_progressive
):
    photo, files = dog(shared), []
    for size in [(1, 1), (7, 9), (33, 17), (501, 333), (9000, 8), (768, 576)]:
        picture = cv2.resize(photo, size)
        for kind in ("444", "422", "440", "420", "grey"):
            sampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{kind.replace('grey', '420')}")
            options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
            options += [cv2.IMWRITE_JPEG_PROGRESSIVE, int(is_progressive)]
            file = cv2.imencode(".jpg", picture[..., 0] if kind == "grey" else picture, options)[1]
            files += [(file, size, kind)] * 2
    columns = np.array([(file.ctypes.data, file.nbytes, *size) for file, size, _ in files])
    gpu.activate()
    with (
        Stream() as stream,
        closing(PictureMemory(stream)) as memory,
        closing(JpegDecoder(gpu, memory, nvjpeg.Backend[backend])) as decoder,
    ):
        errors = {}
        for (file, *case), block in zip(files, decoder.decode(*columns.T), strict=True):
            expected = open_image(file.tobytes()).decode().ravel().astype(int)
            pixels = stream.download(block.tensor)[: len(expected)] if block else np.inf
            errors[*case] = round(float(np.abs(pixels - expected).mean()), 2)
        del block
    assert max(errors.values()) < 2, errors


@pytest.mark.parametrize("is_progressive", [False, True])
def test_nvjpegs_software_gives_the_cpus_answers_alone_and_in_a_crowd(shared, tiny, is_progressive):
    options = [cv2.IMWRITE_JPEG_PROGRESSIVE, int(is_progressive)]
    photos = [cv2.imread(str(path)) for path in sorted((shared / "data/photos").iterdir())]
    photos.append(cv2.cvtColor(photos[0], cv2.COLOR_BGR2GRAY)[:333, :501])
    files = [cv2.imencode(".jpg", photo, options)[1].tobytes() for photo in photos]
    with Detector(tiny, backend="cpu") as detector:
        expected = [rows_of(detector.detect(file, confidence=0.4)) for file in files]
    with open_pipeline(tiny, "cuda") as pipeline:
        for copies in (1, 60):
            futures = [pipeline.submit(file, Query(0.3)) for file in files * copies]
            found = [rows_of(future.result(60).detections) for future in futures]
            matched = sum(map(partnered, expected * copies, found))
            assert matched >= 0.9 * copies * sum(map(len, expected)) > 0
        assert fallback_counts(pipeline) == {}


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
