"""What the proxy does with clients that are slow, hang up, or are refused in mid-upload."""

import select
import socket
import time
from http.client import HTTPConnection, HTTPResponse

import pytest

from tests.support.proxy import CAUSE, proxy_before
from tests.support.server import post_head, wait_until


@pytest.mark.parametrize("size", [10_000, 60_000, 150_000])
def test_a_replica_hears_of_a_hang_up_after_a_body_that_came_in_pieces(proxy, replica, size):
    with socket.create_connection(("127.0.0.1", proxy.base_url.port)) as client:
        client.sendall(post_head(size, "/detect?listen") + bytes(1000))
        time.sleep(0.05)
        client.sendall(bytes(size - 1000))
        wait_until(lambda: replica.seen)
    assert replica.released.wait(10)


@pytest.mark.parametrize(("version", "status"), [(1.1, 413), (1.1, 408), (1.0, 413), (1.0, 401)])
def test_an_upload_that_a_replica_cuts_off_is_answered_and_closed(proxy, version, status):
    body = bytes(256 << 20)
    for _ in range(5):
        with socket.create_connection(("127.0.0.1", proxy.base_url.port), timeout=30) as client:
            client.sendall(post_head(len(body), f"/detect?{status}", version))
            with pytest.raises(ConnectionError):
                client.sendall(body)
            (reply := HTTPResponse(client)).begin()
            assert (reply.status, reply.read()) == (status, CAUSE)
            assert (reply.headers["X-Request-ID"], reply.headers["X-Room"]) == ("a, b", None)


def test_an_upload_hears_a_replicas_early_refusal(replica):
    with proxy_before(replica.server_port, at_any_rate=False) as proxy:
        connection = HTTPConnection("127.0.0.1", proxy.base_url.port, timeout=60)
        for _ in range(2):  # this would raise if the upload were cut off
            connection.request("POST", "/detect?early", bytes(50_000_000))
            with connection.getresponse() as reply:
                assert (reply.status, reply.read()) == (401, b"")


@pytest.mark.parametrize("after_a_request", [False, True])
def test_a_head_that_never_ends_is_dropped(replica, after_a_request):
    with (
        proxy_before(replica.server_port, timeout=1) as proxy,
        socket.create_connection(("127.0.0.1", proxy.base_url.port), timeout=30) as client,
    ):
        if after_a_request:
            client.sendall(post_head(0))
            assert client.recv(4096).startswith(b"HTTP/1.1 200")
        client.sendall(b"POST /detect HTTP/1.1\r\nX-Slow: ")
        for _ in range(100):  # a trickle does not gain it time
            if select.select([client], [], [], 0.3)[0]:
                break
            client.sendall(b"x")
        else:
            pytest.fail("the connection is still open")
        (reply := HTTPResponse(client)).begin()
        assert (reply.status, reply.will_close) == (408, True)


def test_a_slow_upload_and_a_long_detection_outlast_the_limits_on_heads_and_health_checks(replica):
    with (
        proxy_before(replica.server_port, timeout=1) as proxy,
        socket.create_connection(("127.0.0.1", proxy.base_url.port), timeout=30) as client,
    ):
        client.sendall(post_head(2, "/detect?hold") + b"x")
        time.sleep(2.5)
        client.sendall(b"x")
        time.sleep(2.5)
        replica.released.set()
        assert client.recv(4096).startswith(b"HTTP/1.1 200")
    assert replica.count("hold") == 1


def test_a_key_in_the_query_stays_out_of_syslog(replica):
    with socket.socket(type=socket.SOCK_DGRAM) as syslog:
        syslog.bind(("127.0.0.1", 0))
        syslog.settimeout(60)
        with proxy_before(replica.server_port, log_port=syslog.getsockname()[1]) as proxy:
            proxy.post("/v1/vision/detection?api_key=s3cret", content=b"x")
            line = next(one for one in map(syslog.recv, [4096] * 99) if b"/v1/vision" in one)
    assert b'"POST /v1/vision/detection HTTP/1.1"' in line and b"s3cret" not in line
