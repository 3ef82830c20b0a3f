"""--allowed-host: a server with no key does not answer a page that has rebound its name to it."""

import pytest
from starlette.testclient import TestClient

from yoloserve.service.errors import BadOption
from yoloserve.service.http import routes
from yoloserve.service.settings import Settings

FOREIGN = {"Host": "rebound.example:8000"}
OWN = [
    *("127.0.0.1:8000", "192.168.1.5", "[::1]:8000", "[::ffff:127.0.0.1]", "yoloserve:8000", ""),
    *("localhost:8000", "LOCALHOST.", "app.localhost", "vision.example", "Vision.Example.:443"),
]
OTHERS = [
    *("rebound.example", "rebound.example.", "example.", "127.0.0.1.example", "localhost.example"),
    *("a.notlocalhost", "a.vision.example", "notvision.example"),
]


def test_which_names_pass(app_with):
    client = TestClient(app_with(allowed_host=["VISION.example:8000, other.example"]))
    statuses = {
        one: client.get("/models", headers={"Host": one}).status_code for one in OWN + OTHERS
    }
    assert statuses == dict.fromkeys(OWN, 200) | dict.fromkeys(OTHERS, 403)


def test_every_path_is_refused_with_the_option_to_use(app_with):
    client = TestClient(app_with(allowed_host=["localhost"]), headers=FOREIGN)
    requests = [(route.method, route.path.format(name="blobs", id=1)) for route in routes.ROUTES]
    for method, path in [*requests, ("GET", "/docs"), ("GET", "/static/main.js")]:
        reply = client.request(method, path)
        assert reply.status_code == 403
        assert "'rebound.example:8000'" in reply.text and "--allowed-host" in reply.text


@pytest.mark.parametrize(
    "options",
    [{}, {"allowed_host": "*"}, {"allowed_host": "localhost", "api_key": "k"}],
    ids=["a Serve config", "any name", "with a key"],
)
def test_servers_that_take_any_name(app_with, options):
    assert TestClient(app_with(**options)).get("/readyz", headers=FOREIGN).status_code == 200


@pytest.mark.parametrize(
    ("host", "variable", "allowed"),
    [
        ("127.0.0.1", "", ["127.0.0.1"]),
        ("::1", "", ["::1"]),
        ("LocalHost", "", ["localhost"]),
        ("0.0.0.0", "", None),
        ("0.0.0.0", "a.example, b.example\r\n", ["a.example", "b.example", "0.0.0.0"]),
    ],
)
def test_serve_checks_on_loopback_or_when_asked(monkeypatch, host, variable, allowed):
    monkeypatch.setenv("YOLOSERVE_ALLOWED_HOST", variable)
    options = Settings.given(host=host).with_own_host_allowed().for_replicas()
    assert Settings.given(**options).allowed_host == allowed


@pytest.mark.parametrize("name", ["http://a.example", "*.example", "a b", "caf\u00e9.example"])
def test_what_is_no_name_is_refused(name):
    with pytest.raises(
        BadOption, match=r"--allowed-host \(YOLOSERVE_ALLOWED_HOST\): .* not a host"
    ):
        Settings.given(allowed_host=[name])


def test_a_server_with_default_settings_refuses_a_foreign_name(server):
    assert server.client.get("/models").status_code == 200
    assert server.client.get("/models", headers=FOREIGN).status_code == 403
    assert server.client.post("/detect", content=bytes(4 << 20), headers=FOREIGN).status_code == 403
