"""One client cannot keep a real server from the others."""

import re
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.support.models import blob_picture, encode
from tests.support.server import wait_until

PHOTO = encode(blob_picture((0, 1, 2)))
SHEET = encode(blob_picture((1, 2, 2), scale=4))
DEEPSTACK = "/v1/vision/detection"
FILE_PART = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
KEY_PART = b'\r\n--b\r\nContent-Disposition: form-data; name="api_key"\r\n\r\ns3cret key\r\n'
END = b"--b--\r\n"
FORM = {"Content-Type": "multipart/form-data; boundary=b"}


def series(server, name):
    text = server.client.get("/metrics").text
    return float(re.search(rf"^yoloserve_{re.escape(name)} (\S+)$", text, re.M)[1])


def form_head(path, size):
    lines = [f"POST {path} HTTP/1.1", "Host: x", f"Content-Type: {FORM['Content-Type']}"]
    return "\r\n".join([*lines, f"Content-Length: {size}", "", ""]).encode()


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def test_a_full_request_and_steady_photos_are_admitted_beside_each_other(server):
    stop, statuses, depths = threading.Event(), [], [0]

    def send_photos():
        for _ in range(5000):
            if stop.wait(0.01):
                break
            statuses.append(server.detect(PHOTO).status_code)

    with ThreadPoolExecutor(7) as pool:
        clients = [pool.submit(send_photos) for _ in range(6)]
        try:
            wait_until(lambda: len(statuses) > 20)
            full = pool.submit(server.client.post, "/detect?tile=384", files=[("a", SHEET)] * 64)
            wait_until(lambda: depths.append(series(server, "queue_depth")) or full.done())
        finally:
            stop.set()
        assert [client.result() for client in clients] == [None] * 6
    assert len(full.result().raise_for_status().json()["images"]) == 64
    assert set(statuses) == {200}
    assert 64 <= max(depths) <= 70


def test_a_hang_up_cancels_the_views_not_yet_run(server):
    def views_run():
        return series(server, 'batch_size_sum{model="blobs"}')

    def is_idle():
        """Requests take turns, so any other views would run between those of this one."""
        start = views_run()
        server.detect(SHEET, tile=256, overlap=0)
        return views_run() - start == 7

    before = views_run()
    server.detect(SHEET, tile=64, overlap=0).raise_for_status()
    views_asked = 64 * (views_run() - before)
    assert views_asked > 6000
    before, body = views_run(), (FILE_PART + SHEET + b"\r\n") * 64 + END
    with connect(server) as connection:
        connection.sendall(form_head("/detect?tile=64&overlap=0", len(body)) + body)
        wait_until(lambda: views_run() > before)
    wait_until(lambda: series(server, "queue_depth") == 0)
    wait_until(is_idle)
    assert views_run() - before < views_asked / 2


@pytest.mark.parametrize(("count", "size", "kept"), [(12, 2_000_000, 2), (300, 10, 128)])
def test_stalled_uploads_without_the_key_keep_no_one_out(keyed_server, count, size, kept):
    client, large = keyed_server.client, PHOTO.ljust(2_000_000, b"\0")
    time.sleep(2)  # or earlier requests count in the proxy's rate, and it lets fewer uploads in
    with ExitStack() as stack:
        stalled = [stack.enter_context(connect(keyed_server)) for _ in range(count)]
        poll = select.poll()
        for connection in stalled:
            poll.register(connection, select.POLLIN)
            with suppress(ConnectionError):  # it was displaced meanwhile
                connection.sendall(form_head(DEEPSTACK, 2_090_000) + FILE_PART + bytes(size))
        wait_until(lambda: len(poll.poll(0)) >= count - kept)

        key = {"Authorization": f"Bearer {keyed_server.key}"}
        assert client.post("/detect", content=large, headers=key).status_code == 200
        key_last = FILE_PART + large + KEY_PART + END
        assert client.post(DEEPSTACK, content=key_last, headers=FORM).json()["count"] == 1

        displaced = {descriptor for descriptor, _ in poll.poll(0)}
        reply = next(one for one in stalled if one.fileno() in displaced).recv(4096)
        assert reply.startswith(b"HTTP/1.1 429")
    assert "Traceback" not in keyed_server.log


@pytest.mark.parametrize("path", ["/detect", DEEPSTACK])
def test_many_uploads_without_the_key_are_all_told_so(keyed_server, path):
    with httpx.Client(base_url=keyed_server.url, timeout=60, trust_env=False) as client:

        def send(_):
            return client.post(path, files={"image": bytes(200_000)}).status_code

        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(send, range(24))) == {401}
