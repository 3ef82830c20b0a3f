import pytest

from tests.support.models import blob_picture, encode
from tests.support.server import wait_until

from ..test_live import serving
from .support import LINE, wait_for_track


@pytest.mark.parametrize(
    ("path", "suffix", "has_length"),
    [
        ("a.jpg", ".jpg", True),
        ("a.JPEG?c=1", ".jpg", False),
        ("cgi", ".jpg", True),
        ("a.png", ".png", True),
    ],
)
def test_one_picture_for_each_request_is_polled(watch, caplog, path, suffix, has_length):
    def handle(client):
        client.recv(4096)
        body = encode(shown[-1], suffix)
        length = b"Content-Length: %d\r\n" % len(body) if has_length else b""
        client.sendall(b"HTTP/1.1 200 OK\r\n%b\r\n%b" % (length, body))

    shown = [blob_picture((0, 2, 1))]
    with serving(handle) as host:
        camera = watch(f"http://{host}/{path}", lines=LINE, fps=10)
        wait_for_track(camera, x=80)
        shown.append(blob_picture((0, 3, 1), scale=8))
        wait_until(lambda: camera.status.counts["door"] == {"in": 0, "out": 1}, 20)
        assert (camera.status.state, camera.status.size) == ("live", (1536, 1024))
        assert "is down" not in caplog.text
    wait_until(lambda: camera.status.state == "down")
