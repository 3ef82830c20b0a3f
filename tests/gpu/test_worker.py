"""A server whose replicas share a GPU's worker."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2

from tests.service.video.cameras.support import clip, rtsp_server, write_wide_model
from tests.support.models import blob_picture, encode
from tests.support.parity import partnered, rows_of
from tests.support.server import Server, titled, wait_until
from tools.cameras.rtsp import Publisher
from yoloserve.service import Detector


def test_every_kind_of_input_gets_the_librarys_answer(gpu, shared, tiny):
    photo = cv2.imread(str(shared / "data/photos/dog.jpg"))
    sampling = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    refused = cv2.imencode(".jpg", photo, sampling)[1].tobytes()
    images = [encode(photo, ".jpg"), encode(photo, ".png"), refused]
    cases = [(image, options) for image in images for options in ({}, {"tile": 400})]
    with Detector(tiny) as detector:
        expected = [rows_of(detector.detect(image, **options)) for image, options in cases]

    def post(case):
        image, options = case
        return rows_of(server.detect(image, confidence=0.24, **options).json()["images"][0])

    with Server("--model", tiny, "--replicas", 2) as server:
        with ThreadPoolExecutor(16) as pool:
            found = list(pool.map(post, cases * 8))
        (model,) = server.client.get("/models").json()["models"]
        assert len(titled("GpuWorker", server.processes())) == 1
    assert {one["kind"]: one["count"] for one in model["fallbacks"]}["jpeg_on_cpu"] == 16
    total = 8 * sum(map(len, expected))
    assert sum(map(partnered, expected * 8, found)) >= 0.9 * total > 50


def test_watch_replaces_a_model_under_load_with_cameras_running(gpu, tmp_path):
    def label():
        reply = server.detect(photo).raise_for_status()
        return reply.json()["images"][0]["detections"][0]["label"]

    def client():
        return [label() for _ in iter(stop.is_set, True)]

    def cameras():
        return server.client.get("/cameras").json()["cameras"]

    weights, stop = write_wide_model(tmp_path).with_suffix(".weights"), threading.Event()
    photo, data = encode(blob_picture((0, 2, 1)), ".jpg"), weights.read_bytes()
    with rtsp_server() as host, Publisher(f"rtsp://{host}/a", clip(2, scale=2)) as publisher:
        options = [part for n in range(10) for part in ("--camera", f"c{n}={publisher.url}")]
        with (
            Server("--model", weights, "--watch", "--replicas", 2, *options) as server,
            ThreadPoolExecutor(8) as pool,
        ):
            wait_until(lambda: [one["state"] for one in cameras()] == ["live"] * 10)
            clients = [pool.submit(client) for _ in range(8)]
            try:
                weights.write_bytes(data[:-36] + data[-24:-12] + data[-36:-24] + data[-12:])
                wait_until(lambda: "every replica serves" in server.log, 300)
                with server.client.stream("GET", "/cameras/c9/events") as reply:
                    lines = (line for line in reply.iter_lines() if line.startswith("data:"))
                    frames = [json.loads(next(lines)[5:]) for _ in range(30)]
            finally:
                stop.set()
            assert {(one.result()[0], one.result()[-1]) for one in clients} == {("red", "green")}
            assert frames[-1]["detections"][0]["label"] == "green"
            assert server.client.get("/cameras/c0/preview").content.startswith(b"\xff\xd8")
            assert server.log.count("decoded on the GPU") == 10 and "is down" not in server.log
