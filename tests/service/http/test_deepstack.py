"""The DeepStack and CodeProject.AI routes, with the client that Home Assistant uses."""

import pytest
from deepstack.core import DeepstackException, DeepstackObject

from tests.support.models import blob_picture, encode

PICTURE = encode(blob_picture((1, 3, 0, 0.7), (2, 1, 2), (0, 5, 3, 0.55)))
ROUTE = "/v1/vision/detection"


def client(server, **options):
    return DeepstackObject("127.0.0.1", server.port, **options)


def test_the_real_client(server):
    best, second = client(server).detect(PICTURE)
    corners = {"x_min": 32, "y_min": 64, "x_max": 64, "y_max": 96}
    assert best == {"label": "blue", "confidence": pytest.approx(0.99, abs=0.01), **corners}
    assert type(best["x_min"]) is int
    assert second["label"] == "green"
    assert len(client(server, min_confidence=0.2).detect(PICTURE)) == 3
    assert client(server).detect(encode(blob_picture())) == []


def test_custom_models_and_cocos_spellings(server):
    assert client(server, custom_model="odd").detect(PICTURE)[0]["label"] == "couch"
    listed = server.client.post("/v1/vision/custom/list").json()
    assert listed == {"success": True, "models": ["blobs", "odd"]}
    with pytest.raises(DeepstackException):
        client(server, custom_model="other").detect(PICTURE)


def test_the_key_is_a_form_field_and_the_cap_keeps_the_best(keyed_server):
    squares = [(0, i % 6, i // 6, 1 - i / 100) for i in range(24)]
    found = client(keyed_server, api_key=keyed_server.key).detect(encode(blob_picture(*squares)))
    assert [(item["x_min"] // 32, item["y_min"] // 32) for item in found] == [
        s[1:3] for s in squares[:20]
    ]
    with pytest.raises(DeepstackException):
        client(keyed_server, api_key="wrong").detect(PICTURE)
    listed = keyed_server.client.post("/v1/vision/custom/list", data={"api_key": keyed_server.key})
    assert listed.json()["models"] == ["blobs"]


def test_frigates_request_and_the_pings(server):
    reply = server.client.post(
        ROUTE, files={"image": PICTURE}, data={"api_key": "", "min_confidence": ""}
    )
    assert [item["label"] for item in reply.json()["predictions"]] == ["blue", "green"]
    for path in ("/v1/status/ping", "/v1/server/status/ping"):
        assert server.client.get(path).json() == {"success": True}


@pytest.mark.parametrize(
    ("path", "request_", "status"),
    [
        (ROUTE, {}, 400),
        (ROUTE, {"files": {"image": b"text"}}, 400),
        (ROUTE, {"files": {"image": PICTURE}, "data": {"min_confidence": "high"}}, 400),
        (f"{ROUTE}?min_confidence=45", {"files": {"image": PICTURE}}, 400),
        ("/v1/vision/custom/other", {"files": {"image": PICTURE}}, 404),
        ("/v1/vision/face", {}, 404),
    ],
)
def test_errors_are_json_with_a_real_status(server, path, request_, status):
    reply = server.client.post(path, **request_)
    assert (reply.status_code, reply.json()["success"]) == (status, False)
    assert reply.json()["error"]
