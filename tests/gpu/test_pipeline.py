"""The GPU's whole path against the OpenCV and NumPy one, which is its reference."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import numpy as np
import pytest

from tests.support.models import blob_picture, encode
from tests.support.parity import strict_misses
from yoloserve.engines.backends.choice import Backend
from yoloserve.engines.backends.tensorrt.engine import Engine
from yoloserve.engines.build.cache import load_or_build, recipe_for
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.service.errors import RequestError
from yoloserve.service.imaging.decode import open_image
from yoloserve.service.imaging.nms import detections
from yoloserve.service.imaging.resize import to_input
from yoloserve.service.pipeline.gpu.decoder import GpuDecoder, open_jpeg
from yoloserve.service.pipeline.gpu.lane import GpuLane
from yoloserve.service.pipeline.pipeline import Pipeline
from yoloserve.service.pipeline.scheduler import Job
from yoloserve.service.query import Query

OPTIONS = Options(max_batch=4)


@pytest.fixture(scope="module")
def tiny_engine(gpu, tiny):
    model = load_model(tiny)
    manifest, members = load_or_build(model, recipe_for(model, OPTIONS, gpu))
    return model, Engine(gpu, members, bool(manifest.plugins))


def make_lane(gpu, model, engine, refused):
    def on_cpu(future, work):
        future.set_result(work())

    return GpuLane(model, engine, GpuDecoder(gpu), on_cpu, refused.append)


def jpeg_job(data, query):
    jpeg = open_jpeg(data, 10**8)
    return jpeg and Job(jpeg, jpeg.width, jpeg.height, query)


@pytest.mark.parametrize(("letterbox", "beta"), [(False, 0.6), (True, None)])
@pytest.mark.parametrize(
    "query",
    [
        Query(),
        Query(0.005, max_detections=None),
        Query(1e-7, 0.3),  # several rounds of candidates
        Query(1e-7, 0.0, classes=(0, 16, 79)),
        Query(0.0, max_detections=1500),  # more than the kernel keeps
        Query(0.01, max_detections=2),
        Query(1.0),
    ],
    ids=repr,
)
def test_nms_kernels_agree_with_numpy(gpu, shared, tiny_engine, query, letterbox, beta):
    model = replace(tiny_engine[0], letterbox=letterbox, nms_beta=beta)
    lane = make_lane(gpu, model, tiny_engine[1], [])
    photos = sorted((shared / "data/photos").iterdir())[:3]
    jobs = [
        jpeg_job(p.read_bytes(), q) for p, q in zip(photos, [query, Query(), query], strict=True)
    ]
    lane.process(jobs)
    for slot, job in enumerate(jobs):
        rows = lane.runner.download_rows(slot).reshape(model.predictions, -1)
        expected = detections(rows, model, job.width, job.height, job.query)
        np.testing.assert_allclose(job.future.result().rows, expected, rtol=1e-5, atol=0.01)


@pytest.mark.parametrize("letterbox", [False, True])
def test_every_jpeg_reaches_the_network_as_on_the_cpu(gpu, shared, tiny_engine, letterbox):
    model, refused, differences = replace(tiny_engine[0], letterbox=letterbox), [], {}
    lane = make_lane(gpu, model, tiny_engine[1], refused)
    for path in sorted((shared / "data/images").glob("*.jpg")):
        if not (job := jpeg_job(path.read_bytes(), Query())):
            continue
        lane.process([job])
        if job not in refused:
            picture = open_image(path.read_bytes()).decode()
            assert (job.height, job.width) == picture.shape[:2], path.name
            error = lane.runner.download_input(0) - to_input(picture, model)
            differences[path.name] = round(255 * float(np.abs(error).mean()), 2)
    print(differences)
    assert {f"exif_{n}.jpg" for n in range(1, 9)} <= differences.keys()
    assert max(differences.values()) < 2


def test_many_requests_that_overflow_the_kernels_all_finish(gpu, shared, tiny):
    pipeline = Pipeline(load_model(tiny), Backend("", (gpu,)), OPTIONS, "opencv")
    photo, query = (shared / "data/photos/dog.jpg").read_bytes(), Query(0, max_detections=1100)
    futures = [pipeline.submit(photo, query) for _ in range(40)]
    assert {len(future.result(120).rows) for future in futures} == {1100}


@pytest.mark.parametrize("preprocess", ["gpu", "opencv"])
def test_a_mixed_batch_keeps_each_request_apart(gpu, blobs, preprocess):
    pipeline = Pipeline(load_model(blobs), Backend("", (gpu,)), OPTIONS, preprocess)
    jpeg = encode(blob_picture((0, 1, 1), scale=4), ".jpg")
    bad = [jpeg[: len(jpeg) // 2], b"text\xff\xd9", jpeg[:200] + b"\xff\xd9"]
    for count in (8, 3):
        pictures = [
            blob_picture((i % 3, i % 6, 2), (1, 0, 0, 0.6), scale=i + 2) for i in range(count)
        ]
        images = [encode(p, ".png" if i % 4 == 3 else ".jpg") for i, p in enumerate(pictures)]
        with ThreadPoolExecutor(2) as pool:
            failing = pool.map(lambda data: pipeline.submit(data, Query()), bad)
            futures = [pipeline.submit(d, Query(0.1 + i % 2 * 0.7)) for i, d in enumerate(images)]
        wait(futures)
        assert all(isinstance(future.exception(), RequestError) for future in failing)
        for i, future in enumerate(futures):
            side, rows = 32 * (i + 2), future.result().rows
            assert len(rows) == 2 - i % 2
            box = np.array([i % 6, 2, i % 6 + 1, 3]) * side
            assert strict_misses([[i % 3, rows[0, 1], *box]], rows[:1]) == 0
    pipeline.close()
