"""A server whose replicas share a GPU's worker."""

from concurrent.futures import ThreadPoolExecutor

import cv2

from tests.support.models import encode
from tests.support.parity import partnered, rows_of
from tests.support.server import Server, titled
from yoloserve.service import Detector

SIDE = 832  # at which yolov4-tiny no longer counts as light


def test_every_kind_of_input_gets_the_librarys_answer(gpu, shared, tiny):
    photo = cv2.imread(str(shared / "data/photos/dog.jpg"))
    sampling = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    refused = cv2.imencode(".jpg", photo, sampling)[1].tobytes()
    images = [encode(photo, ".jpg"), encode(photo, ".png"), refused]
    cases = [(image, options) for image in images for options in ({}, {"tile": 400})]
    with Detector(tiny, size=(SIDE, SIDE)) as detector:
        expected = [rows_of(detector.detect(image, **options)) for image, options in cases]

    def post(case):
        image, options = case
        return rows_of(server.detect(image, confidence=0.24, **options).json()["images"][0])

    with Server("--model", tiny, "--size", SIDE, "--replicas", 2) as server:
        with ThreadPoolExecutor(16) as pool:
            found = list(pool.map(post, cases * 8))
        (model,) = server.client.get("/models").json()["models"]
        assert len(titled("GpuWorker", server.processes())) == 1
    assert {one["kind"]: one["count"] for one in model["fallbacks"]}["jpeg_on_cpu"] == 16
    total = 8 * sum(map(len, expected))
    assert sum(map(partnered, expected * 8, found)) >= 0.9 * total > 50
