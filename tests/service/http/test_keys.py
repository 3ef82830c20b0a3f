"""--api-key: which routes need it, and how several are given."""

import pytest
from starlette.responses import Response
from starlette.testclient import TestClient

from tests.support.models import blob_picture, encode
from tests.support.server import run
from yoloserve.engines.errors import EngineError
from yoloserve.service.errors import BadOption
from yoloserve.service.http import routes
from yoloserve.service.http.protocol import Route
from yoloserve.service.server.models import Models
from yoloserve.service.settings import Settings

OLD, NEW = "old, and long", "new"
FILES = {"image": encode(blob_picture())}
PUBLIC = {"/", "/healthz", "/readyz", "/metrics", "/v1/status/ping", "/v1/server/status/ping"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def keyed(app_with):
    return TestClient(app_with(api_key=[OLD, NEW]))


@pytest.mark.parametrize("route", routes.ROUTES, ids=lambda route: route.path)
def test_every_route_but_the_public_ones_needs_a_key(keyed, route):
    def is_refused(path, headers):
        files = FILES if route.method == "POST" else None
        return keyed.request(route.method, path, files=files, headers=headers).status_code == 401

    path = route.path.format(name="blobs", id=1) + "?camera=blobs"  # or a stream would not end
    for headers in ({}, bearer(""), bearer("old"), bearer(f"{NEW}er"), {"Authorization": NEW}):
        assert is_refused(path, headers) == (route.path not in PUBLIC)
    assert not is_refused(path, bearer(OLD)) and not is_refused(path, bearer(NEW))


def test_a_route_that_fastapi_calls_needs_it_too(keyed, monkeypatch):
    monkeypatch.delitem(routes._FIXED, ("GET", "/models"))
    assert keyed.get("/models").status_code == 401


@pytest.mark.parametrize("options", [{}, {"key_field": "api_key"}])
def test_a_new_route_is_closed(keyed, monkeypatch, options):
    async def handler(replica, request):
        return Response(b"private")

    route = Route("POST", "/new", handler, **options)
    monkeypatch.setitem(routes._FIXED, ("POST", "/new"), route)
    assert keyed.post("/new").status_code == 401
    assert keyed.post("/new", headers=bearer(NEW)).text == "private"


@pytest.mark.parametrize("place", ["data", "params"])
@pytest.mark.parametrize(("key", "status"), [(OLD, 200), (NEW, 200), ("old", 401), ("", 401)])
def test_only_deepstacks_routes_take_any_key_as_a_field(keyed, place, key, status):
    request = {"files": FILES, place: {"api_key": key}}
    for path in ("detection", "custom/blobs", "custom/list"):
        assert keyed.post(f"/v1/vision/{path}", **request).status_code == status
    assert keyed.post("/detect", **request).status_code == 401


def test_a_503_leaves_its_cause_to_the_log(keyed, monkeypatch, caplog, tmp_path):
    def fail(self):
        raise EngineError(f"there is no file {tmp_path}/a.cfg")

    monkeypatch.setattr(Models, "check_health", fail)
    for reply in (keyed.get("/readyz"), keyed.get("/readyz")):
        assert (reply.status_code, "/" in reply.text, "log" in reply.text) == (503, False, True)
    assert caplog.text.count(f"{tmp_path}/a.cfg") == 1


@pytest.mark.parametrize("text", [f"{OLD}\n{NEW}", f"\ufeff {OLD} \r\n\r\n{NEW}\r\n"])
def test_the_variable_has_a_key_on_each_line(monkeypatch, text):
    monkeypatch.setenv("YOLOSERVE_API_KEY", text)
    assert Settings.given().api_key == [OLD, NEW]
    assert Settings.given(api_key=OLD).api_key == [OLD]  # a Serve config's


@pytest.mark.parametrize("given", ["", " \n", [], [""], [OLD, " "]])
def test_a_blank_key_is_refused(given):
    with pytest.raises(BadOption, match=r"--api-key \(YOLOSERVE_API_KEY\): a key is blank"):
        Settings.given(api_key=given)


def test_serve_does_not_start_with_a_blank_key():
    done = run("serve", "--api-key", OLD, "--api-key", "")
    assert (done.returncode, "blank" in done.stderr, OLD in done.stderr) == (1, True, False)


def test_a_clusters_own_key_stays_when_serve_joins_it_with_none(monkeypatch):
    options = Settings.given().for_replicas()
    monkeypatch.setenv("YOLOSERVE_API_KEY", NEW)
    assert Settings.given(**options).api_key == [NEW]
