"""Who may change cameras, and the bodies that are refused. No camera is added here."""

import pytest
from starlette.testclient import TestClient

from tests.service.server.cameras.admin import ADMIN, VIEWER, bearer, serving
from tests.support.models import write_blob_model

URL = '"url": "rtsp://me:hunter2@127.0.0.1:1/"'


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("admin")
    with serving(folder, write_blob_model(folder)) as admin:
        yield admin.client


def answers(client, key):
    """To a GET, a PUT with no address and a DELETE of no camera."""
    headers = bearer(key)
    listed = client.get("/cameras", headers=headers)
    changes = (
        client.request(way, "/cameras/a", json={}, headers=headers) for way in ("PUT", "DELETE")
    )
    return listed.json().get("admin", listed.status_code), *(one.status_code for one in changes)


def test_only_the_admin_key_changes_cameras(keyed):
    assert answers(keyed, ADMIN) == ("granted", 422, 404)
    assert answers(keyed, VIEWER) == ("needed", 403, 403)
    assert answers(keyed, "") == answers(keyed, ADMIN[:-1]) == (401, 401, 401)
    assert keyed.post(
        "/v1/vision/custom/list", params={"api_key": ADMIN}, headers=bearer("")
    ).is_success


def test_with_no_api_key_anyone_may_look_and_only_the_admin_may_change(app_with):
    client = TestClient(app_with(admin_key=ADMIN))
    assert answers(client, "") == ("needed", 401, 401)
    assert answers(client, ADMIN) == ("granted", 422, 404)


def test_with_no_admin_key_the_routes_are_off(client):
    assert answers(client, "") == answers(client, ADMIN) == ("off", 403, 403)
    assert "--admin-key" in client.put("/cameras/a", json={}).json()["detail"]


@pytest.mark.parametrize(
    ("body", "status", "text"),
    [
        ("", 400, "not JSON"),
        (f"{{{URL},}}", 400, "line 1, column"),
        (f"{{{URL}, {URL}}}", 400, "the key 'url' twice"),
        ("null", 400, "a camera's settings"),
        pytest.param("[" * 100_000, 400, "nested too deeply", id="deep"),
        ('{"line\\ud800": 1}', 400, "not UTF-8"),
        pytest.param(" " * (2 << 20), 413, "1,048,576 bytes", id="large"),
        (f'\ufeff{{{URL},\r\n"confidense": 0.5}}', 422, "did you mean confidence?"),
        (f'{{{URL}, "confidence": NaN}}', 422, "confidence is nan"),
        (f'{{{URL}, "model": "blob"}}', 422, "did you mean blobs?"),
        (f'{{{URL}, "classes": ["gren"]}}', 422, "did you mean green?"),
        (f'{{{URL}, "lines": {{"door": [1, 2, 3]}}}}', 422, "the line 'door'"),
    ],
)
def test_a_bad_body_is_refused_whole(keyed, body, status, text):
    reply = keyed.put("/cameras/a", content=body.encode())
    assert (reply.status_code, text in reply.json()["detail"]) == (status, True), reply.text
    assert "hunter2" not in reply.text
    assert keyed.get("/cameras").json()["cameras"] == []


def test_a_bad_name_is_refused(keyed):
    reply = keyed.put("/cameras/front door", content=f"{{{URL}}}")
    assert (reply.status_code, "such as front-door" in reply.text) == (422, True)
