"""The ways in which clients send an image."""

import base64
import json
import tracemalloc
from contextlib import suppress
from urllib.parse import quote

import numpy as np
import pytest

from tests.support.models import blob_picture, encode
from yoloserve.service.errors import RequestError
from yoloserve.service.http.forms import Form, PlainReader

PICTURE = encode(blob_picture((1, 2, 1), scale=2), ".jpg")
BASE64 = base64.b64encode(PICTURE).decode()
IN_LINES = base64.encodebytes(PICTURE).decode()
URL_SAFE = base64.urlsafe_b64encode(PICTURE).decode().rstrip("=")
DATA_URL = f"data:image/jpeg;base64,{BASE64}"
JSON = json.dumps({"image": BASE64})
URLENCODED = "application/x-www-form-urlencoded"
ROUTES = ["/detect", "/v1/vision/detection"]


def found(reply):
    """The labels of each image."""
    assert reply.status_code == 200, reply.text
    body = reply.json()
    assert "warnings" not in body
    lists = [image["detections"] for image in body.get("images", ())] or [body["predictions"]]
    return [[one["label"] for one in detections] for detections in lists]


BODIES = {
    "raw": PICTURE,
    "base64": IN_LINES,
    "data URL": DATA_URL,
    "JSON": JSON,
    "JSON with a list": json.dumps({"images": [DATA_URL]}),
    "JSON, URL-safe": json.dumps({"image": URL_SAFE}),
    "JSON from a shell": f'{{"image": "{IN_LINES}"}}',
    "JSON with a BOM": f"\r\n {JSON}\r\n".encode("utf-8-sig"),
    "form": f"image={quote(DATA_URL, safe='')}",
    "form, all escaped": "image=" + "".join(f"%{byte:02x}" for byte in IN_LINES.encode()),
    "form from curl -d": f"image={BASE64}&",
}


@pytest.mark.parametrize("kind", ["application/json", URLENCODED, "text/plain"])
@pytest.mark.parametrize("body", BODIES)
def test_the_content_tells_what_a_body_is(client, body, kind):
    assert "+" in BASE64 and "/" in BASE64
    for route in ROUTES:
        reply = client.post(route, content=BODIES[body], headers={"Content-Type": kind})
        assert found(reply) == [["green"]]


@pytest.mark.parametrize(("suffix", "width"), [(".gif", ord("=")), (".gif", 317), (".ppm", 3)])
def test_an_image_that_starts_like_text_is_an_image(client, suffix, width):
    body = encode(np.full((2, width, 3), ord("A"), np.uint8), suffix)
    reply = client.post("/detect", content=body, headers={"Content-Type": URLENCODED}).json()
    assert (reply["images"][0]["width"], "warnings" in reply) == (width, False)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("image", PICTURE, None),
        ("image", PICTURE + bytes(2 << 20), "application/octet-stream"),
        ("photo", PICTURE, "Image/JPEG"),
    ],
    ids=["by name", "large", "by type"],
)
def test_a_part_needs_no_file_name(client, route, name, content, kind):
    assert found(client.post(route, files={name: (None, content, kind)})) == [["green"]]


@pytest.mark.parametrize("caption", ["", "front door", "0123456789abcdef" * 2, "photos/a.jpg"])
def test_a_caption_named_image_is_no_image(client, caption):
    request = {"data": {"image": caption}, "files": {"file": ("a.jpg", PICTURE)}}
    assert [one["name"] for one in client.post("/detect", **request).json()["images"]] == ["a.jpg"]
    assert client.post(ROUTES[1], **request).json()["count"] == 1
    alone = client.post("/detect", files={"image": (None, caption)})
    assert (alone.status_code, "image=@photo.jpg" in alone.json()["detail"]) == (400, True)


def test_images_in_json_keep_their_order_and_a_damaged_one_fails_alone(client):
    images = client.post("/detect", json={"images": [BASE64[:1200], BASE64]}).json()["images"]
    assert [image["name"] for image in images] == ["images[0]", "images[1]"]
    assert ("damaged" in images[0]["error"], len(images[1]["detections"])) == (True, 1)


def test_if_all_images_are_bad_the_reply_has_the_first_ones_error(client):
    reply = client.post("/detect", files=[("image", b""), ("image", b"\0 no picture")])
    assert (reply.status_code, reply.json()["detail"]) == (400, "the image is empty")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (JSON[:-9], 400, "starts as JSON, but cannot be read"),
        ('{"a":' + "[" * 100_000, 413, "10,000 values"),
        ('{"a":[' + ",".join(['{"":' * 500 + "0" + "}" * 500] * 21) + "]}", 413, "10,000 values"),
        ('{"a":[' + ",".join(["[" * 500 + "]" * 500] * 21) + "]}", 413, "10,000 values"),
        ('{"a":' + "[" * 9000, 400, "cannot be read"),
        ('{"classes":' + "[" * 500 + "]" * 500 + "}", 422, "classes has a list or an object"),
        (json.dumps({"classes": [" " * 600_000] * 2}), 413, "classes is over the limit of 1 MiB"),
        (json.dumps({"class_confidence": {"a" * (2 << 20): 1}}), 413, "1 MiB"),
        ('{"max_detections":' + "9" * 4000 + "}", 422, "max_detections: "),
        (JSON.encode("utf-16"), 400, "send it in UTF-8"),
        (JSON.encode("utf-16-le"), 400, "cannot be read"),
        (b'{"\xff": 1}', 400, "cannot be read"),
        (json.dumps({"img": BASE64}), 400, '{"image": BASE64}'),
        ('{"images": []}', 400, "holds no image"),
        ('{"image": "http://127.0.0.1:1/a.jpg"}', 400, "fetches no address"),
        (json.dumps({"images": [BASE64, 7]}), 400, "images[1] is not"),
        (json.dumps({"image": BASE64[:99] + "*" + BASE64[99:]}), 400, "not an image in base64"),
        (json.dumps({"images": [BASE64] * 4}), 413, "3 images"),
        (json.dumps({"a": [0] * 20_000}), 413, "10,000 values"),
        ("image=a.jpg", 400, "not an image in base64"),
        (f"image={BASE64}&" * 4, 413, "3 images"),
        ("a=1&" * 99, 413, "64 fields"),
        ("image=" + "A" * (17 << 20), 413, "16 MiB"),
        ("a=" + "A" * (2 << 20), 413, "1 MiB"),
        (("a=" + "%" * 60_000 + "&") * 2, 413, "100,000 escapes"),
        (f"image={BASE64[:99]}%zz{BASE64[99:]}", 400, "not an image in base64"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_body_gets_its_cause(client, body, status, cause):
    reply = client.post("/detect", content=body)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text


@pytest.mark.parametrize("escape", ["%41", "%"])
def test_a_form_of_escapes_takes_a_few_times_its_size_in_memory(escape):
    body = b"image=" + b"A" * 24 + escape.encode() * 1_000_000
    reader = PlainReader(Form(), most_images=1, has_key=True)
    reader.write(body)
    tracemalloc.start()
    try:
        with suppress(RequestError):
            reader.finish()
        assert tracemalloc.get_traced_memory()[1] < 10 * len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("value", "status"), [(None, 200), (0, 200), ([[0.5]], 422)])
def test_deepstacks_option_in_json(client, value, status):
    reply = client.post(ROUTES[1], json={"image": BASE64, "min_confidence": value})
    assert reply.status_code == status


def test_a_part_is_not_taken_for_base64(client):
    assert client.post("/detect", files={"image": (None, DATA_URL)}).status_code == 415


def test_a_name_that_is_not_utf8_is_not_guessed_at(client):
    body = b'--b\r\nContent-Disposition: form-data; name=a; filename="caf\xe9"\r\n\r\n%s\r\n--b--'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    reply = client.post("/detect", content=body % PICTURE, headers=headers)
    assert reply.json()["images"][0]["name"] == "caf\ufffd"


def test_parts_with_no_file_name_count_as_images(client):
    assert client.post("/detect", files=[("image", (None, PICTURE))] * 4).status_code == 413


def test_a_route_that_takes_no_image_takes_empty_json(client):
    assert client.post("/v1/vision/custom/list", json={}).json()["success"]


@pytest.mark.parametrize("kind", ["multipart/form-data", "application/json", "image/jpeg"])
def test_a_form_whose_content_type_was_set_by_hand_is_told_so(client, kind):
    reply = client.post("/detect", files={"image": PICTURE}, headers={"Content-Type": kind})
    assert (reply.status_code, "Do not set that header" in reply.json()["detail"]) == (400, True)
