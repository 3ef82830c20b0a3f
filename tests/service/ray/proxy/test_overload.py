"""The proxy refuses requests in the place of replicas that are full."""

import json
import socket
import time
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPResponse

import pytest

from tests.support.proxy import MAXCONN, holding, proxy_before
from tests.support.server import post_head, wait_until


@pytest.fixture
def crowded(proxy, replica):
    replica.room = 3
    with holding(proxy, replica, 3):
        yield proxy


@pytest.mark.parametrize(
    ("room", "held", "status"), [(3, 5, 200), (3, 6, 429), (99, 95, 200), (99, 96, 429)]
)
def test_two_replicas_get_twice_the_room_but_never_all_connections(replica, room, held, status):
    replica.room = room
    with (
        proxy_before(replica.server_port, replica.server_port) as proxy,
        holding(proxy, replica, held),
    ):
        reply = proxy.post("/detect", content=b"x")
    assert (reply.status_code, "x-room" in reply.headers) == (status, False)


def test_a_few_slow_clients_are_no_overload(replica):
    replica.room = 1
    with (
        proxy_before(replica.server_port, at_any_rate=False) as proxy,
        holding(proxy, replica, 9),
    ):
        assert {proxy.post("/detect").status_code for _ in range(20)} == {200}


@pytest.mark.parametrize("size", [0, 1000, 245_760, 245_761, 5_000_000])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_refusal_lets_the_upload_end_and_keeps_the_connection(crowded, size, chunked):
    def pieces():
        yield bytes(size // 2)
        time.sleep(0.05)
        yield bytes(size - size // 2)

    connection, ports = HTTPConnection("127.0.0.1", crowded.base_url.port, timeout=60), set()
    for _ in range(2):
        connection.request("POST", "/detect", pieces(), {} if chunked else {"Content-Length": size})
        ports.add(connection.sock.getsockname())
        reply = connection.getresponse()
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert b'"detail": "the server is busy' in reply.read()
    assert len(ports) == 1


def test_an_upload_that_stalls_in_an_overload_gets_json(replica):
    replica.room = 3
    with (
        proxy_before(replica.server_port, timeout=1) as proxy,
        holding(proxy, replica, 3),
        socket.create_connection(("127.0.0.1", proxy.base_url.port), timeout=30) as client,
    ):
        client.sendall(post_head(2) + b"x")
        (reply := HTTPResponse(client)).begin()
        assert (reply.status, json.load(reply)["detail"]) == (408, "the upload took too long")


def test_a_refusal_suits_deepstacks_clients_and_has_the_requests_id(crowded):
    for content in (b"x", bytes(300_000)):
        post = {"url": "/v1/vision/detection", "content": content}
        reply = crowded.post(**post, headers={"X-Request-ID": "a, %[b] 'c"})
        assert reply.headers["content-type"] == "application/json"
        assert (reply.json()["success"], "busy" in reply.json()["error"]) == (False, True)
        assert reply.headers["X-Request-ID"] == "a, %[b] 'c"
        assert len(crowded.post(**post).headers["X-Request-ID"]) == 36


def test_only_detection_is_refused_and_each_refusal_is_reported_once(crowded, replica):
    paths = ["/detect?a=b", *["/v1/vision/detection"] * 2, *["/v1/vision/custom/a"] * 3]
    assert {crowded.post(path).status_code for path in paths} == {429}
    assert crowded.post("/v1/vision/custom/list").status_code == 200
    assert crowded.get("/metrics", headers={"X-Refused": "7 7 7"}).status_code == 200
    assert [refused for _, refused, _ in replica.seen[-2:]] == ["1 2 3 0", "0 0 0 0"]


def test_clients_that_retry_at_once_are_made_to_wait(crowded):
    connection = HTTPConnection("127.0.0.1", crowded.base_url.port, timeout=60)

    def waited():
        asked = time.monotonic()
        connection.request("POST", "/detect", b"x")
        with connection.getresponse() as reply:
            assert (reply.status, b"busy" in reply.read()) == (429, True)
        return time.monotonic() - asked > 0.45

    assert any(waited() for _ in range(5000))


def test_a_full_replica_is_spared_and_then_tried_again(proxy, replica):
    with holding(proxy, replica, 3):
        replies = [proxy.post("/detect?full") for _ in range(200)]
        assert {(r.status_code, "x-full" in r.headers) for r in replies} == {(429, False)}
        assert 0 < replica.count("full") < 100
        wait_until(lambda: proxy.post("/detect").status_code == 200)


def test_an_idle_proxy_refuses_nothing(proxy):
    for _ in range(20):
        assert proxy.post("/detect?full").status_code == 429
        assert proxy.post("/detect").status_code == 200


def test_with_many_clients_it_reuses_connections_and_makes_way(crowded, replica):
    with ExitStack() as stack:
        assert "connection" not in crowded.post("/detect").headers
        for _ in range(MAXCONN - 12):
            stack.enter_context(socket.create_connection(("127.0.0.1", crowded.base_url.port)))
        wait_until(lambda: crowded.post("/detect").headers.get("connection") == "close")
        for _ in range(30):
            crowded.get("/healthz?again")
    assert len({address for action, _, address in replica.seen if action == "again"}) < 10


def test_an_application_with_another_name_is_served_without_our_limits(replica):
    with proxy_before(replica.server_port, application="yoloserve-2") as proxy:
        assert proxy.post("/detect", content=b"x").status_code == 200
    assert [refused for _, refused, _ in replica.seen] == [None]
