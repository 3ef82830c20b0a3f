"""Live sources, which `track` and the cameras read alike, and where their logins may go."""

import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.support.models import blob_picture
from tests.support.server import wait_until
from tools.cameras.rtsp import Publisher
from yoloserve.service import Detector
from yoloserve.service.video.sources import open_source

from .cameras.support import LINE, clip, pipeline_of, rtsp_server, watching, write_wide_model
from .clips import saved_stream, sliding, write_clip
from .secure import LOGIN, certificate, web_server

PARTS = saved_stream([blob_picture((0, 2, 1))] * 4)
MULTIPART = b"HTTP/1.1 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=edge\r\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_wide_model(tmp_path_factory.mktemp("wide"))


@pytest.fixture(scope="module")
def detector(model):
    with Detector(model, backend="cpu") as opened:
        yield opened


@pytest.fixture(scope="module")
def watch(model):
    with pipeline_of(model) as pipeline:
        yield lambda url, **options: watching(url, lambda name: pipeline, **options)


@contextmanager
def serving(handle, host="127.0.0.1", certificate=None):
    """`handle` gets each connection. Yields the host and port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(context.wrap_socket(self.request, True) if certificate else self.request)

    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with socketserver.ThreadingTCPServer((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"{host}:{server.server_address[1]}"
        finally:
            server.shutdown()


def replying(reply):
    return lambda client: client.recv(4096) and client.sendall(reply)


def rtsp(status, header, heard):
    def handle(client):
        while request := client.recv(4096):
            heard.append(request)
            number = request.partition(b"CSeq: ")[2].partition(b"\r")[0].decode("latin-1")
            client.sendall(f"RTSP/1.0 {status}\r\nCSeq: {number}\r\n{header}\r\n\r\n".encode())
            if not number:
                return

    return handle


def asks_for_login(heard):
    return rtsp("401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"', heard)


def redirects(address):
    return rtsp("302 Moved", f"Location: {address}", [])


def test_track_ends_when_an_rtsp_stream_does(detector):
    with rtsp_server() as host:
        with Publisher(f"rtsp://{host}/door", clip(2)):
            frames = detector.track(f"rtsp://{host}/door")
            results = [next(frames) for _ in range(3)]
        results += frames
    assert {one.label for result in results for one in result.detections} == {"red"}
    for result in results:
        assert result.time == pytest.approx((result.frame - 1) / 10, abs=0.11)


def test_the_frames_that_the_decoder_holds_back_come_at_the_end(detector, tmp_path):
    def with_b_frames(stream):
        stream.codec_context.options = {"x264-params": "bframes=2:b-adapt=0"}

    data = write_clip(tmp_path / "a.ts", sliding(12), prepare=with_b_frames).read_bytes()
    with serving(lambda client: client.sendall(data)) as host:
        *_, last = detector.track(f"tcp://{host}")
    assert (last.frame, last.time) == (12, pytest.approx(1.1))


def test_a_closing_boundary_is_a_good_end(detector):
    whole = PARTS + b"--edge--\r\n"
    with web_server({"saved.mjpg": whole, "cut.mjpg": PARTS[:-200]}) as server:
        assert [one.frame for one in detector.track(f"{server.url}/saved.mjpg")] == [1, 2, 3, 4]
        with pytest.raises(ValueError, match="cut short after frame 3"):
            list(detector.track(f"{server.url}/cut.mjpg"))
    chunked = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(whole), whole)
    with serving(replying(MULTIPART + chunked)) as host:
        assert list(detector.track(f"http://{host}/live"))[-1].frame == 4


@pytest.mark.parametrize("kind", ["no first boundary", "flv", "tcp"])
def test_other_live_streams_can_be_cameras(watch, tmp_path, kind):
    if kind == "no first boundary":
        data = MULTIPART + b"\r\n" + PARTS.removeprefix(b"--edge\r\n") + PARTS * 3
    elif kind == "flv":
        data = b"HTTP/1.1 200 OK\r\n\r\n" + write_clip(tmp_path / "a.flv", sliding(9)).read_bytes()
    else:
        data = write_clip(tmp_path / "a.ts", sliding(9)).read_bytes()
    scheme, handle = ("tcp", lambda to: to.sendall(data)) if kind == "tcp" else ("http", None)
    with serving(handle or replying(data)) as host, watch(f"{scheme}://{host}/") as camera:
        wait_until(lambda: camera.results, 30)
    assert [one.label for one in camera.results[0].detections] == ["red"]


def test_frames_that_came_while_the_stream_was_opened_are_counted(watch, tmp_path, monkeypatch):
    monkeypatch.setattr("yoloserve.service.video.cameras.camera.CATCH_UP_SECONDS", 10)
    data = b"HTTP/1.1 200 OK\r\n\r\n" + write_clip(tmp_path / "a.flv", sliding(24)).read_bytes()
    with serving(replying(data)) as host, watch(f"http://{host}/", lines=LINE) as camera:
        wait_until(lambda: len(camera.results) >= 24, 30)
    assert [one.frame for one in camera.results[:24]] == list(range(1, 25))
    assert camera.results[23].counts["door"] == {"in": 0, "out": 1}


def test_a_live_playlist_is_played_in_real_time_and_a_recording_is_refused(watch, tmp_path):
    write_clip(tmp_path / "ended.m3u8", sliding(24))
    write_clip(tmp_path / "a.mp4", sliding(4))
    files = {f"locked/{file.name}": file.read_bytes() for file in tmp_path.iterdir()}
    files["locked/live.m3u8"] = files["locked/ended.m3u8"].replace(b"#EXT-X-ENDLIST", b"")
    with web_server(files | {"page": b"<html>Welcome</html>"}) as server:
        with watch(f"{server.url}/locked/live.m3u8", lines=LINE) as camera:
            wait_until(lambda: camera.status.counts.get("door") == {"in": 0, "out": 1}, 30)
        causes = {"locked/ended.m3u8": "recording", "locked/a.mp4": "recording", "page": "no video"}
        for path, cause in causes.items():
            with watch(f"{server.url}/{path}") as camera:
                assert cause in wait_until(lambda: camera.status.error)


@pytest.mark.parametrize("start", ["file://", "../../file/", "http://127.0.0.1/../../file/"])
def test_a_playlist_opens_no_local_file(tmp_path, start):
    """The inner playlist is a local file. Only one who has read it knows of the part."""
    files = {"a.ts": write_clip(tmp_path / "a.ts", sliding(4)).read_bytes()}
    with web_server(files) as server:
        inner = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{server.url}/a.ts\n#EXT-X-ENDLIST\n"
        (tmp_path / "inner.m3u8").write_text(inner)
        outer = f"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{start}{tmp_path}/inner.m3u8\n"
        files["list.m3u8"] = outer.replace("127.0.0.1", server.host).encode()
        with pytest.raises((ConnectionError, ValueError)):
            open_source(f"{server.url}/list.m3u8")
    assert "/a.ts" not in server.requests


def test_an_http_redirect_takes_no_login_along():
    heard = []

    def challenge(client):
        heard.append(client.recv(4096))
        client.sendall(b'HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm="camera"\r\n\r\n')

    with (
        serving(challenge, "127.0.0.2") as other,
        web_server({"locked/video": f"http://{other}/video"}) as server,
        pytest.raises(ConnectionError, match="refuses the user"),
    ):
        open_source(f"{server.url}/locked/video")
    assert heard
    assert b"Authorization" not in b"".join(heard)


@pytest.mark.parametrize(("first", "second"), [("rtsp", "rtsp"), ("rtsps", "rtsp"), ("rtsps",) * 2])
def test_an_rtsp_redirect_takes_no_login_to_another_host(tmp_path, first, second):
    authority, heard = certificate(tmp_path, "authority", "DNS:authority.test"), []
    own, others = (
        certificate(tmp_path, host, f"IP:{host}", authority) if scheme == "rtsps" else None
        for host, scheme in (("127.0.0.1", first), ("127.0.0.2", second))
    )
    with (
        serving(asks_for_login(heard), "127.0.0.2", others) as other,
        serving(redirects(f"{second}://{other}/live"), certificate=own) as host,
        pytest.raises(ConnectionError),
    ):
        open_source(f"{first}://{LOGIN}@{host}/live", tls_verify=authority)
    assert heard
    assert b"Authorization" not in b"".join(heard)
