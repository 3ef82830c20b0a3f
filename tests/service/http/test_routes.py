"""The HTTP contract, against real servers."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from unittest import SkipTest

import cv2
import numpy as np
import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis.errors import Unsatisfiable

from tests.conftest import ODD_LABELS
from tests.support.models import blob_picture, encode, png_header, with_scans
from tests.support.server import post_head, wait_until
from yoloserve.service.http.routes import ROUTES
from yoloserve.service.ray.proxy import RULES

PICTURE = encode(blob_picture((0, 1, 2), (1, 3, 0, 0.7), (2, 5, 3, 0.6)))
KEYED = {"Authorization": "Bearer s3cret key"}


def labels(reply):
    return [found["label"] for found in reply.json()["images"][0]["detections"]]


def test_the_reply(server):
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # curl's default
    reply = server.client.post("/detect?max_detections=1", content=PICTURE, headers=form)
    box = {"x1": 32, "y1": 64, "x2": 64, "y2": 96}
    red = {"label": "red", "class_id": 0, "confidence": pytest.approx(0.99, abs=0.01), "box": box}
    image = {"name": "image", "width": 192, "height": 128, "detections": [red], "truncated": True}
    warning = "max_detections=1 has left detections out; raise it to get more"
    assert reply.json() == {"model": "blobs", "images": [image], "warnings": [warning]}
    assert "network;dur=" in reply.headers["Server-Timing"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", ["red", "green", "blue"]),
        ("confidence=0.6&tile=&classes=", ["red", "green"]),
        ("classes=BLUE, 0", ["red", "blue"]),
        ("classes=green&classes=blue&max_detections=1", ["green"]),
        ("model=odd", list(ODD_LABELS)),
        ("tile=192", ["red", "green", "blue"]),
    ],
)
def test_the_query(server, query, expected):
    assert labels(server.client.post(f"/detect?{query}", content=PICTURE)) == expected


@pytest.mark.parametrize(
    ("query", "body", "status", "cause"),
    [
        ("", b"", 400, "empty"),
        ("", b"http://127.0.0.1:1/photo.jpg", 415, "not an image"),
        ("", encode(blob_picture(scale=3), ".jpg")[:2000], 400, "JPEG image is damaged"),
        ("", png_header(30000, 30000), 413, "250 megapixels"),
        ("", png_header(2_000_000, 2), 413, "1,000,000 a side"),
        ("", with_scans(blob_picture(), 101), 413, "over 100 scans"),
        ("model=../../etc/passwd", PICTURE, 404, "blobs, odd"),
        ("confidence=nan", PICTURE, 422, "confidence"),
        ("iou=45", PICTURE, 422, "iou"),
        ("classes=purple", PICTURE, 422, "purple"),
        ("format=xml", PICTURE, 422, "format"),
        ("tile=32&overlap=0.9", PICTURE, 422, "limit is 100"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_their_cause(server, query, body, status, cause):
    reply = server.client.post(f"/detect?{query}", content=body)
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


def test_several_files_keep_their_order_and_a_bad_one_fails_alone(server):
    files = [
        ("a", ("x.jpg", PICTURE)),
        ("b", ("<\u00e9>.png", b"no")),
        ("a", ("z", encode(blob_picture()))),
    ]
    images = server.client.post("/detect", files=files).json()["images"]
    assert [image["name"] for image in images] == ["x.jpg", "<\u00e9>.png", "z"]
    assert [len(image.get("detections", "?")) for image in images] == [3, 1, 0]
    assert images[1].keys() == {"name", "error"}
    assert server.client.post("/detect", files=files[1:2] * 2).status_code == 415
    assert server.client.post("/detect?format=jpeg", files=files).status_code == 422


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("", b"x"),
        ("; boundary=b", b"x"),
        ("; boundary=b", b"--b\r\nBad\r\n\r\n"),
        ("; boundary=b", b"--b--"),
        (
            "; boundary=b",
            b'--b\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n'
            + PICTURE
            + b"\r\n--b\r\n",
        ),
    ],
)
def test_a_broken_form_is_a_400(server, kind, body):
    headers = {"Content-Type": f"multipart/form-data{kind}"}
    assert server.client.post("/detect", content=body, headers=headers).status_code == 400


def test_format_jpeg_draws_the_boxes(server):
    reply = server.detect(encode(blob_picture((1, 2, 2), scale=4)), format="jpeg", model="odd")
    drawn = cv2.imdecode(np.frombuffer(reply.content, np.uint8), cv2.IMREAD_COLOR)
    assert (reply.headers["Content-Type"], drawn.shape) == ("image/jpeg", (512, 768, 3))
    assert drawn[240:254, 256:384].mean() > 50  # the caption, above the square


def test_requests_at_once_get_what_each_would_alone(server):
    for count in (8, 3):
        images = [
            encode(blob_picture((i % 3, i % 6, 1), (0, 0, 0, 0.6), scale=i + 1))
            for i in range(count)
        ]
        calls = [(image, 0.1 + i % 2 * 0.7) for i, image in enumerate([*images, b"broken"])]

        def send(call):
            return server.detect(call[0], confidence=call[1]).json()

        with ThreadPoolExecutor(9) as pool:
            together = list(pool.map(send, calls))
        assert together == list(map(send, calls))
        assert [len(r["images"][0]["detections"]) for r in together[:3]] == [2, 1, 2]


def test_clients_that_hang_up_leave_nothing_behind(server):
    request = post_head(len(PICTURE))
    for number in range(200):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(request + PICTURE[: 100 if number % 2 else None])
    wait_until(lambda: "yoloserve_queue_depth 0.0" in server.client.get("/metrics").text)
    assert labels(server.detect(PICTURE)) == ["red", "green", "blue"]
    assert "Traceback" not in server.log


def test_the_other_routes(server):
    first, second = server.client.get("/models").json()["models"]
    wanted = {"name": "blobs", "labels": ["red", "green", "blue"], "width": 192, "height": 128}
    assert first.items() >= wanted.items()
    assert second.keys() >= {"backend", "precision", "plugins"}
    for path in ("/", "/docs", "/healthz", "/readyz"):
        assert server.client.get(path).status_code == 200
    for path, status in (("/detect", 405), ("/nowhere", 404), ("/static/%2e%2e/settings.py", 404)):
        reply = server.client.get(path)
        assert (reply.status_code, "detail" in reply.json()) == (status, True)


def test_a_browser_must_ask_before_it_reuses_the_pages_files(server):
    script = server.client.get("/static/main.js")
    again = server.client.get("/static/main.js", headers={"If-None-Match": script.headers["ETag"]})
    replies = [server.client.get("/"), script, again]
    assert [reply.status_code for reply in replies] == [200, 200, 304]
    assert {reply.headers["Cache-Control"] for reply in replies} == {"no-cache"}


def test_the_key_guards_every_route_that_detects_or_lists(keyed_server):
    client, files = keyed_server.client, {"image": PICTURE}
    paths = ["/detect", "/v1/vision/detection", "/v1/vision/custom/blobs", "/v1/vision/custom/list"]
    for headers, status in (({}, 401), ({"Authorization": b"Bearer \xe9"}, 401), (KEYED, 200)):
        assert client.get("/models", headers=headers).status_code == status
        for path in paths:
            assert client.post(path, files=files, headers=headers).status_code == status, path
    assert client.get("/readyz").status_code == 200
    assert "s3cret" not in keyed_server.log


def test_limits_give_413(keyed_server):
    for cause, request in {
        "3 images": {"files": [("image", PICTURE)] * 4},
        "4 megapixels": {"content": png_header(2001, 2000)},
    }.items():
        reply = keyed_server.client.post("/detect", headers=KEYED, **request)
        assert (reply.status_code, cause in reply.json()["detail"]) == (413, True)
    with socket.create_connection(("127.0.0.1", keyed_server.port), timeout=60) as connection:
        head = "POST /detect HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer s3cret key\r\n"
        connection.sendall(f"{head}Content-Length: {3 << 20}\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")  # before any of the body


def test_request_ids_come_back_and_reach_the_json_log(keyed_server):
    headers = KEYED | {"X-Request-ID": 'trace "7"'}
    reply = keyed_server.client.post("/detect", content=PICTURE, headers=headers)
    assert reply.headers["X-Request-ID"] == 'trace "7"'
    assert keyed_server.client.get("/healthz").headers["X-Request-ID"]
    entry = json.loads(wait_until(lambda: re.search('.*"trace.*', keyed_server.log))[0])
    assert (entry["request_id"], entry["route"], entry["status"]) == ('trace "7"', "/detect", 200)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(server):
    schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) >= 10
    for operation, mode in product(operations, schemathesis.GenerationMode):

        @settings(max_examples=25, suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy(mode))
        def call(case):
            with requests.request(**case.as_transport_kwargs(), stream=True, timeout=120) as reply:
                is_endless = "text/event-stream" in reply.headers.get("content-type", "")
                body = None if is_endless else reply.content
                assert reply.status_code < 500, body

        with suppress(Unsatisfiable, SkipTest):  # a route with no input has no wrong input
            call()


def test_the_proxys_rules_name_the_routes_that_detect():
    """The proxy does not import the table, which would delay each change of replicas."""
    counted = re.findall(
        r"sc-inc-gpc\((\d),0\) if \{ (?:path|path_beg) (\S+) \}", RULES.read_text()
    )
    refused = re.findall(r"acl detects (?:path|path_beg) (.*)", RULES.read_text())
    paths = [route.path.partition("{")[0] for route in ROUTES if route.detects]
    assert counted == [(str(number), path) for number, path in enumerate(paths)]
    assert " ".join(refused).split() == paths
