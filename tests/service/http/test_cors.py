"""--cors-origin: in a replica, and in the real HAProxy for the replies that it makes itself."""

import pytest
from starlette.testclient import TestClient

from tests.support.models import blob_picture, encode
from tests.support.proxy import holding, proxy_before, running_replica
from yoloserve.service.errors import BadOption
from yoloserve.service.http.cors import with_cors
from yoloserve.service.http.proxy_headers import REFUSED_ROUTES, ProxyHeaders
from yoloserve.service.origins import VARIABLE
from yoloserve.service.settings import Settings

PAGE, STRANGER = "https://app.example", "https://app.example.org"
PREFLIGHT = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization,content-type",
}
ALLOW = "Access-Control-Allow-Origin"


def assert_readable(reply, status, origin=PAGE):
    assert (reply.status_code, reply.headers.get_list(ALLOW)) == (status, [origin])
    assert "Retry-After" in reply.headers["Access-Control-Expose-Headers"]
    assert "Origin" in reply.headers["Vary"]


def assert_preflight_passes(client, origin=PAGE):
    reply = client.options("/detect", headers={"Origin": PAGE} | PREFLIGHT)
    assert (reply.is_success, reply.headers.get_list(ALLOW)) == (True, [origin])
    assert reply.headers["Access-Control-Allow-Headers"] == "authorization,content-type"
    assert reply.headers["Access-Control-Allow-Methods"] == "GET, HEAD, POST, PUT, DELETE"


def test_origins_are_spelled_as_browsers_do(monkeypatch):
    given = ["HTTPS://App.Example:443/", "http://[::1]:80, http://localhost:3000"]
    origins = [PAGE, "http://[::1]", "http://localhost:3000"]
    assert Settings.given(cors_origin=given).cors_origin == origins
    monkeypatch.setenv(VARIABLE, ",".join(given))
    assert Settings.given().cors_origin == origins


@pytest.mark.parametrize(
    "text", ["localhost:3000", f"{PAGE}/page", "https://*.example", f"{PAGE} }}\n#"]
)
def test_what_is_no_origin_is_refused(text):
    with pytest.raises(BadOption, match=r"--cors-origin.*such as http://localhost:3000"):
        Settings.given(cors_origin=[text])


def test_it_is_off_by_default(app):
    assert with_cors(app, Settings().cors_origin) is app


def test_a_replicas_replies_and_errors(app, monkeypatch):
    client = TestClient(with_cors(app, [PAGE]), headers={"Origin": PAGE})
    assert_readable(client.post("/detect", content=encode(blob_picture())), 200)
    assert_readable(client.post("/detect", headers={"Content-Length": str(1 << 30)}), 413)
    assert_readable(client.post("/v1/vision/detection"), 400)
    assert_readable(client.get("/nowhere"), 404)
    assert ALLOW not in client.get("/models", headers={"Origin": STRANGER}).headers

    keyed = app._replica.settings.model_copy(update={"api_key": ["k"]})
    monkeypatch.setattr(app._replica, "settings", keyed)
    assert_preflight_passes(client)
    assert_readable(client.post("/detect"), 401)


@pytest.fixture
def replica():
    with running_replica() as server:
        yield server


def test_the_proxys_refusals(replica, monkeypatch):
    monkeypatch.setenv(VARIABLE, f"http://[::1]:3000,{PAGE}")
    with proxy_before(replica.server_port) as proxy:
        proxy.headers["Origin"] = PAGE
        assert_readable(proxy.post("/detect?413", content=bytes(1 << 10)), 413)
        assert_readable(proxy.post("/detect?text"), 503)
        replica.room = 3
        with holding(proxy, replica, 3):
            assert_preflight_passes(proxy)
            for size in (10, 1 << 20):  # HAProxy refuses the one, and our Lua the other
                assert_readable(proxy.post("/detect", content=bytes(size)), 429)
            refused = proxy.post("/detect", headers={"Origin": STRANGER})
            assert (refused.status_code, ALLOW in refused.headers) == (429, False)


def test_a_replica_that_dies(replica, monkeypatch):
    monkeypatch.setenv(VARIABLE, PAGE)
    with proxy_before(replica.server_port, at_any_rate=False) as proxy:
        assert_readable(proxy.post("/detect?die", headers={"Origin": PAGE}), 503)


@pytest.mark.parametrize("allowed", [PAGE, "*", ""])
def test_with_no_replica(monkeypatch, allowed):
    monkeypatch.setenv(VARIABLE, allowed)
    with proxy_before(application=None) as proxy:
        reply = proxy.post("/detect", headers={"Origin": PAGE})
        if allowed:
            assert_readable(reply, 503, allowed)
            assert_preflight_passes(proxy, allowed)
        else:
            assert (reply.status_code, ALLOW in reply.headers) == (503, False)


def test_the_option_reaches_the_proxy(keyed_server):
    reply = keyed_server.client.options(
        "/detect", headers={"Origin": "http://page.test"} | PREFLIGHT
    )
    assert reply.status_code == 204  # a replica answers 200
    assert "--cors-origin" not in keyed_server.log


def test_a_proxy_that_lacks_the_origins_is_reported(app, monkeypatch, caplog):
    monkeypatch.setattr(app._replica, "settings", Settings(cors_origin=[PAGE]))
    proxy_headers = ProxyHeaders(app._replica)
    counts = {b"x-refused": b" ".join([b"0"] * len(REFUSED_ROUTES))}
    proxy_headers.read(counts | {b"x-proxy-cors": b"1"})
    assert not caplog.text
    for _ in range(2):
        proxy_headers.read(counts)
    assert caplog.text.count(VARIABLE) == 1
