"""The routes, with their options, replies, headers and series."""

import base64
import json
import re
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.promises.support import FAILED_IMAGE, IMAGE, NUMBER, PICTURE, assert_holds
from tests.support.models import blob_picture, encode, png_header
from tests.support.server import post_head, wait_until

TWO = encode(blob_picture((0, 0, 0), (1, 2, 1, 0.6)))  # red scores about 0.99, and green 0.5
STAGES = {"queue", "decode", "resize", "network", "nms"}
QUERY_DEFAULTS = {"confidence": 0.25, "iou": 0.45, "max_detections": 300, "overlap": 0.2}
MODEL = {
    "name": str,
    "labels": [str],
    "width": 192,
    "height": 128,
    "channels": 3,
    "letterbox": bool,
    "backend": str,
    "precision": str,
    "preprocess": str,
    "plugins": list,
    "batch_sizes": [int],
    "fallbacks": list,
    "sha256": str,
}
PREDICTIONS = {
    "success": True,
    "predictions": [
        {"label": str, "confidence": NUMBER, "x_min": int, "y_min": int, "x_max": int, "y_max": int}
    ],
    "count": int,
    "duration": int,
    "processMs": int,
}
SERIES = {
    "yoloserve_requests_total": {"route", "status"},
    "yoloserve_request_duration_seconds_bucket": {"route", "le"},
    "yoloserve_request_duration_seconds_count": {"route"},
    "yoloserve_request_duration_seconds_sum": {"route"},
    "yoloserve_stage_duration_seconds_bucket": {"model", "stage", "le"},
    "yoloserve_stage_duration_seconds_count": {"model", "stage"},
    "yoloserve_stage_duration_seconds_sum": {"model", "stage"},
    "yoloserve_batch_size_bucket": {"model", "le"},
    "yoloserve_batch_size_count": {"model"},
    "yoloserve_batch_size_sum": {"model"},
    "yoloserve_queue_depth": set(),
    "yoloserve_replicas": set(),
    "yoloserve_fallbacks_total": {"model", "kind"},
}


def body(reply, status=200):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"].startswith("application/json")
    return reply.json()


@pytest.mark.parametrize(
    ("path", "released"),
    [
        ("/healthz", {"status": "alive"}),
        ("/readyz", {"status": "ready"}),
        ("/v1/status/ping", {"success": True}),
        ("/v1/server/status/ping", {"success": True}),
        ("/openapi.json", {"openapi": str, "paths": dict}),
    ],
)
def test_open_routes_need_no_key(keyed_server, path, released):
    assert_holds(body(keyed_server.client.get(path)), released)
    assert keyed_server.client.head(path).status_code == 200


@pytest.mark.parametrize(
    ("path", "kind"), [("/", "text/html"), ("/docs", "text/html"), ("/metrics", "text/plain")]
)
def test_pages_need_no_key(keyed_server, path, kind):
    reply = keyed_server.client.get(path)
    assert (reply.status_code, reply.headers["content-type"].split(";")[0]) == (200, kind)


def test_models(server):
    released = {"default": "blobs", "models": [MODEL], "notice": None}
    assert_holds(body(server.client.get("/models")), released)


def test_detect_in_a_body(server):
    found = body(server.detect(PICTURE))
    assert_holds(found, {"model": "blobs", "images": [IMAGE]})
    box = {"x1": 64, "y1": 32, "x2": 96, "y2": 64}
    detections = [{"label": "green", "class_id": 1, "box": box}]
    image = {"name": "image", "width": 192, "height": 128, "detections": detections}
    assert_holds(found["images"], [image])


def test_detect_in_a_form(server):
    files = {"any": ("good.png", PICTURE), "other": ("bad.png", b"not a picture")}
    good, bad = body(server.client.post("/detect", files=files))["images"]
    assert_holds(good, IMAGE | {"name": "good.png"})
    assert_holds(bad, FAILED_IMAGE | {"name": "bad.png"})


@pytest.mark.parametrize(
    ("query", "labels"),
    [
        ({}, ["red", "green"]),
        ({"confidence": 0.9}, ["red"]),
        ({"classes": "green"}, ["green"]),
        ({"classes": "1,blue"}, ["green"]),
        ({"classes": ["red", "green"]}, ["red", "green"]),
        ({"class_confidence": "green:0.9,blue:0.1"}, ["red"]),
        ({"agnostic": "true"}, ["red", "green"]),
        ({"max_detections": 1}, ["red"]),
        ({"format": "json"}, ["red", "green"]),
        ({"unknown": "ignored"}, ["red", "green"]),
    ],
)
def test_a_query_chooses_detections(server, query, labels):
    (image,) = body(server.detect(TWO, **query))["images"]
    assert [found["label"] for found in image["detections"]] == labels


def test_detect_in_base64(server):
    text, options = base64.b64encode(TWO).decode(), {"classes": "green"}
    for request, names in [
        ({"content": text, "params": options}, ["image"]),
        ({"data": {"image": text, **options}}, ["image"]),
        ({"json": {"image": f"data:image/png;base64,{text}", "classes": 1}}, ["image"]),
        (
            {"json": {"images": [text, text], "class_confidence": {"red": 1}}},
            ["images[0]", "images[1]"],
        ),
    ]:
        images = body(server.client.post("/detect", **request))["images"]
        assert [image["name"] for image in images] == names
        assert_holds(images, [{"detections": [{"label": "green"}]}])


def test_warnings(server):
    found = body(server.detect(TWO, max_detections=1))
    assert_holds(found, {"warnings": [str], "images": [{"truncated": True}]})
    assert_holds(json.loads(server.detect(TWO, conf=1, format="jpeg").headers["X-Warnings"]), [str])


def test_the_default_limits(server):
    for count, status in [(64, 200), (65, 413)]:
        body(server.client.post("/detect", files=[("a", ("a.png", PICTURE))] * count), status)
    assert "250" in body(server.detect(png_header(16000, 16000)), 413)["detail"]
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as client:
        client.sendall(post_head((128 << 20) + 1) + b"x")
        assert client.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_query_chooses_the_model(server):
    assert body(server.detect(PICTURE, model="odd"))["model"] == "odd"


def test_tiles_find_what_is_small(server):
    picture = blob_picture(scale=4)
    picture[:32, :32] = (0, 255, 0)
    for query, count in [({}, 0), ({"tile": 192, "overlap": 0}, 1)]:
        (image,) = body(server.detect(encode(picture), **query))["images"]
        assert min(len(image["detections"]), 1) == count


def test_a_query_asks_for_a_jpeg(server):
    reply = server.detect(PICTURE, format="jpeg")
    assert (reply.headers["content-type"], reply.content[:2]) == ("image/jpeg", b"\xff\xd8")


@pytest.mark.parametrize(
    ("option", "taken", "refused"),
    [
        ("confidence", [0, 1], -1),
        ("iou", [0, 1], -1),
        ("max_detections", [1, 1000000], -1),
        ("tile", [32, 640], -1),
        ("overlap", [0, 0.9], -1),
        ("format", ["json"], "nonsense"),
        ("classes", ["RED", 2], "nonsense"),
    ],
)
def test_a_query_option_keeps_its_range(server, option, taken, refused):
    for value in taken:
        body(server.detect(PICTURE, **{option: value}))
    assert option in body(server.detect(PICTURE, **{option: refused}), 422)["detail"]


def test_the_options_keep_their_defaults(server):
    document = body(server.client.get("/openapi.json"))
    in_query = [option["name"] for option in document["paths"]["/detect"]["post"]["parameters"]]
    in_form = document["components"]["schemas"]["DetectForm"]["properties"]
    assert_holds({name: in_form[name].get("default") for name in in_query}, QUERY_DEFAULTS)


@pytest.mark.parametrize("form", ["json", "jpeg"])
def test_server_timing_has_the_stages(server, form):
    header = server.detect(PICTURE, format=form).headers["Server-Timing"]
    assert set(re.findall(r"(\w+);dur=[\d.]+", header)) >= STAGES


def test_a_request_id_is_returned_or_made(server):
    reply = server.client.post("/detect", content=PICTURE, headers={"X-Request-ID": "mine"})
    assert reply.headers["X-Request-ID"] == "mine"
    assert server.detect(PICTURE).headers["X-Request-ID"]


@pytest.mark.parametrize(
    ("image", "query", "status"),
    [
        (PICTURE[:60], {}, 400),
        (PICTURE, {"model": "absent"}, 404),
        (png_header(20000, 20000), {}, 413),
        (b"not a picture", {}, 415),
    ],
    ids=["damaged", "no such model", "too large", "unsupported"],
)
def test_errors(server, image, query, status):
    assert_holds(body(server.detect(image, **query), status), {"detail": str})


@pytest.mark.parametrize(("path", "status"), [("/absent", 404), ("/detect", 405)])
def test_errors_of_routing(server, path, status):
    assert_holds(body(server.client.get(path), status), {"detail": str})


@pytest.mark.parametrize(
    ("method", "path", "refusal"),
    [
        ("GET", "/models", {"detail": str}),
        ("POST", "/detect", {"detail": str}),
        ("POST", "/v1/vision/detection", {"success": False, "error": str}),
        ("POST", "/v1/vision/custom/blobs", {"success": False, "error": str}),
        ("POST", "/v1/vision/custom/list", {"success": False, "error": str}),
    ],
)
def test_the_key_is_a_bearer_token(keyed_server, method, path, refusal):
    files = {"image": PICTURE} if method == "POST" else None
    reply = keyed_server.client.request(method, path, files=files)
    assert_holds(body(reply, 401), refusal)
    assert reply.headers["WWW-Authenticate"] == "Bearer"
    key = {"Authorization": f"Bearer {keyed_server.key}"}
    body(keyed_server.client.request(method, path, files=files, headers=key))


@pytest.mark.parametrize("path", ["/v1/vision/detection", "/v1/vision/custom/blobs"])
@pytest.mark.parametrize("place", ["data", "params"])
def test_deepstack_detection(keyed_server, path, place):
    for fields, count in [({}, 2), ({"min_confidence": "0.9"}, 1)]:
        given = {place: {"api_key": keyed_server.key, **fields}}
        reply = keyed_server.client.post(path, files={"image": TWO}, **given)
        assert_holds(body(reply), PREDICTIONS | {"count": count})


def test_deepstack_list(keyed_server):
    reply = keyed_server.client.post("/v1/vision/custom/list", data={"api_key": keyed_server.key})
    assert_holds(body(reply), {"success": True, "models": ["blobs"]})


@pytest.mark.parametrize(
    ("path", "image", "fields", "status"),
    [
        ("/v1/vision/detection", b"not a picture", {}, 400),
        ("/v1/vision/detection", PICTURE, {"min_confidence": "nonsense"}, 400),
        ("/v1/vision/custom/absent", PICTURE, {}, 404),
    ],
    ids=["unsupported", "bad option", "no such model"],
)
def test_deepstack_errors(server, path, image, fields, status):
    reply = server.client.post(path, files={"image": image}, data=fields)
    assert_holds(body(reply, status), {"success": False, "error": str})


def test_series_keep_their_names_and_labels(server):
    def scrape():
        families = text_string_to_metric_families(server.client.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def counted():
        wanted = {"route": "/v1/vision/custom/{name}", "status": "200"}.items()
        return any(sample.labels.items() >= wanted for sample in scrape())

    body(server.detect(PICTURE))
    body(server.client.post("/v1/vision/custom/blobs", files={"image": PICTURE}))
    wait_until(counted, 30)
    samples = scrape()
    labels = {sample.name: set(sample.labels) for sample in samples}
    for name, released in SERIES.items():
        assert labels[name] >= released, name
    values = {pair for sample in samples for pair in sample.labels.items()}
    assert values >= {("route", "/detect"), ("model", "blobs"), *(("stage", s) for s in STAGES)}
