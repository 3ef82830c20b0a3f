"""What the proxy answers while replicas are absent, dead or frozen."""

import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from tests.support.proxy import assert_absent, holding, proxy_before
from tests.support.server import wait_until
from yoloserve.service.ray.proxy import APPLICATION
from yoloserve.service.ray.proxy.failure import note_start


def test_only_a_few_small_bodies_wait_in_rays_fallback(replica):
    with proxy_before(fallback_port=replica.server_port) as proxy:
        assert proxy.post("/detect", content=bytes(16 << 20)).status_code == 200
        assert_absent(proxy.post("/detect", content=bytes((16 << 20) + 1)))
        assert_absent(proxy.post("/detect", content=iter([b"of no stated length"])))
        assert_absent(proxy.get("/readyz"))
        with holding(proxy, replica, 63), ThreadPoolExecutor(1) as pool:
            pool.submit(proxy.post, "/detect?hold")
            wait_until(lambda: replica.count("hold") == 64)
            try:
                assert_absent(proxy.post("/detect"))
            finally:
                replica.released.set()


@pytest.mark.parametrize("state", ["not deployed", "no replica", "die", "text"])
def test_the_reply_says_that_no_replica_can_start(replica, state, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_SERVE_HAPROXY_SERVER_STATE_BASE", str(tmp_path))
    ports = [replica.server_port] if state in ("die", "text") else []
    application = None if state == "not deployed" else APPLICATION
    with proxy_before(*ports, application=application, fallback_port=replica.server_port) as proxy:
        note_start(failed=True)
        for reply in (proxy.post(f"/detect?{state}"), proxy.get(f"/readyz?{state}")):
            assert_absent(reply)
            assert reply.json()["detail"] == "no replica can start: the log has the cause"
        note_start(failed=False)
        assert "try again" in proxy.get(f"/readyz?{state}").json()["detail"]


@pytest.mark.parametrize("action", ["die", "text"])
def test_a_replica_that_fails_gives_json(proxy, action):
    assert_absent(proxy.post(f"/detect?{action}", content=b"x"))


def test_a_replica_that_dies_after_other_requests_gives_json(replica):
    with proxy_before(replica.server_port, at_any_rate=False) as proxy:
        for _ in range(3):
            reply = proxy.post("/detect", content=b"x")
            assert (reply.status_code, "connection" in reply.headers) == (200, False)
            assert_absent(proxy.post("/detect?die", content=b"x"))


@pytest.mark.parametrize("application", [None, APPLICATION], ids=["no application", "no replica"])
def test_no_replica_gives_json(application):
    with proxy_before(application=application) as proxy:
        assert_absent(proxy.post("/detect", content=b"x"))
        assert_absent(proxy.get("/readyz"))
        connection = HTTPConnection("127.0.0.1", proxy.base_url.port, timeout=60)
        # This would raise if the upload were cut off.
        connection.request("POST", "/detect", bytes(20_000_000), {"Connection": "close"})
        assert connection.getresponse().status == 503


def test_health_checks_are_answered_when_the_only_replica_is_frozen(proxy, replica):
    replica.frozen = True
    with ThreadPoolExecutor(2) as pool:
        alive, ready = pool.map(proxy.get, ["/healthz", "/readyz"])
    replica.released.set()
    assert (alive.status_code, alive.json()) == (200, {"status": "alive"})
    assert_absent(ready)


def test_a_health_check_passes_over_a_frozen_replica(replica):
    with (
        socket.create_server(("127.0.0.1", 0)) as frozen,  # it connects, and never answers
        proxy_before(frozen.getsockname()[1], replica.server_port) as proxy,
    ):
        assert [proxy.get("/readyz").status_code for _ in range(2)] == [200, 200]


def test_the_server_is_alive_while_its_replica_is_replaced():
    with proxy_before() as proxy:
        reply = proxy.get("/healthz")
    assert (reply.status_code, reply.json()) == (200, {"status": "alive"})
