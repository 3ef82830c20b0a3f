"""What `track` sends to a server, by the certificate that the server shows."""

import ssl
import subprocess
from contextlib import closing
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support.loopback import http_server
from tests.support.server import run
from yoloserve.service import Detector
from yoloserve.service.errors import BadOption, RequestError
from yoloserve.service.video.sources import open_source
from yoloserve.service.video.tls import read_trust

from .clips import frames_of, noisy, write_clip
from .secure import LOGIN, certificate, web_server

FRAMES = 12


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A clip whose index is at its end, and the same as three kinds of playlist."""
    folder = tmp_path_factory.mktemp("site")
    write_clip(folder / "a.mp4", noisy(FRAMES))
    for name, options in {
        "plain": {},
        "ranges": {"hls_flags": "single_file"},
        "encrypted": {"hls_enc": "1", "hls_enc_key_url": str(folder / "key")},
    }.items():
        write_clip(
            folder / f"{name}.m3u8",
            noisy(FRAMES),
            prepare=lambda stream: setattr(stream.codec_context, "gop_size", 4),
            hls_time="0.4",
            **options,
        )
    return {
        f"locked/{file.name}": file.read_bytes().replace(f"{folder}/".encode(), b"")
        for file in folder.iterdir()
    }


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """One that the system trusts."""
    file = certificate(tmp_path, "authority", "DNS:authority.test")
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    return file


def count(address, tls_verify=True):
    with closing(open_source(address, tls_verify=tls_verify)) as video:
        return len(list(frames_of(video)))


@pytest.mark.parametrize("name", ["a.mp4", "plain.m3u8", "ranges.m3u8", "encrypted.m3u8"])
def test_a_certificate_that_the_system_trusts_needs_no_setting(files, tmp_path, authority, name):
    with web_server(files, certificate(tmp_path, "site", issuer=authority)) as server:
        assert count(f"{server.url}/locked/{name}") == FRAMES


@pytest.mark.parametrize("scheme", ["https", "rtsps", "rtmps"])
@pytest.mark.parametrize("fault", ["self.signed", "for another host"])
def test_an_untrusted_server_gets_no_request(files, tmp_path, authority, scheme, fault):
    made = {} if fault == "self.signed" else {"host": "IP:127.0.0.2", "issuer": authority}
    login = "" if scheme == "rtmps" else f"{LOGIN}@"
    with web_server(files, certificate(tmp_path, "site", **made)) as server:
        with pytest.raises(ConnectionError, match=f"{fault}.*--tls-verify") as caught:
            count(f"{scheme}://{login}{server.host}/locked/a.mp4")
        assert server.requests == []
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["a.mp4", "plain.m3u8"])
@pytest.mark.parametrize("is_self_signed", [True, False])
def test_a_cameras_own_certificate_is_trusted_whatever_host_it_names(
    files, tmp_path, name, is_self_signed
):
    maker = None if is_self_signed else certificate(tmp_path, "maker")
    own = certificate(tmp_path, "IP Camera", host=None, issuer=maker)
    (tmp_path / "other").mkdir()
    lookalike = certificate(tmp_path / "other", "IP Camera", host=None, issuer=maker)
    with web_server(files, own) as server:
        address = f"{server.url}/locked/{name}"
        for other in (lookalike, maker or True):
            with pytest.raises(ConnectionError, match="not trusted"):
                count(address, other)
        assert server.requests == []
        assert count(address, own) == count(address, False) == FRAMES


@pytest.mark.parametrize("first_has_tls", [True, False])
@pytest.mark.parametrize("path", ["moved", "list.m3u8", "list.ffconcat"])
def test_redirects_and_playlists_lead_to_no_untrusted_server(
    files, tmp_path, authority, path, first_has_tls
):
    trusted = certificate(tmp_path, "site", issuer=authority) if first_has_tls else None
    with web_server(files, certificate(tmp_path, "stranger")) as stranger:
        part = f"{stranger.url}/locked/plain0.ts"
        hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{part}\n#EXT-X-ENDLIST\n"
        site = {"moved": part, "list.m3u8": hls.encode()}
        site["list.ffconcat"] = b"ffconcat version 1.0\nfile moved\n"
        cause = "only HLS" if "concat" in path else "--tls-verify"
        with web_server(site, trusted) as server, pytest.raises(ConnectionError, match=cause):
            count(f"{server.url}/{path}")
        assert stranger.requests == []


def test_an_expired_certificate_is_refused_as_that(tmp_path):
    own = certificate(tmp_path, "camera", host=None)
    renew = ["openssl", "x509", "-in", own, "-signkey", own.with_suffix(".key"), "-days", "-1"]
    own.write_bytes(subprocess.check_output(renew))
    with web_server({}, own) as server, pytest.raises(ConnectionError, match="has expired"):
        count(server.url, own)


def test_a_playlist_that_has_moved_is_read_where_it_is_now(files):
    with web_server(files | {"old.m3u8": "/locked/plain.m3u8"}) as server:
        assert count(f"{server.url}/old.m3u8") == FRAMES


def test_a_missing_part_of_a_playlist_is_an_error(files):
    with (
        web_server(files | {"locked/plain1.ts": None}) as server,
        pytest.raises(RequestError, match="is missing: the server answers 404"),
    ):
        count(f"{server.url}/locked/plain.m3u8")


def test_a_part_that_breaks_off_before_its_first_byte_is_an_error(files):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")

    with (
        http_server(Handler) as broken,
        web_server(files | {"locked/plain1.ts": f"http://{broken.host}/plain1.ts"}) as server,
        pytest.raises(RequestError, match="is missing: the server has broken off"),
    ):
        count(f"{server.url}/locked/plain.m3u8")


@pytest.mark.parametrize("start", ["rtmpts://", f"rtmps://{LOGIN}@"])
def test_what_ffmpeg_would_not_check_is_refused(tmp_path, start):
    with web_server({}, certificate(tmp_path, "site")) as server:
        with pytest.raises(BadOption, match="cannot check"):
            count(f"{start}{server.host}/live/a")
        assert server.requests == []


def test_the_command_and_the_detector_take_the_setting(files, tmp_path, blobs):
    own = certificate(tmp_path, "camera", host=None)
    with web_server(files, own) as server, Detector(blobs, backend="cpu") as detector:
        address = f"{server.url}/locked/a.mp4"
        with pytest.raises(OSError, match="tls_verify"):
            detector.track(address)
        assert len(list(detector.track(address, tls_verify=own))) == FRAMES
        done = run("track", address, "--model", blobs, "--json", "--tls-verify", own)
    assert len(done.stdout.splitlines()) == FRAMES


def test_a_certificate_may_be_saved_in_other_ways(tmp_path):
    text = certificate(tmp_path, "camera").read_text()
    der = ssl.PEM_cert_to_DER_cert(text)
    windows = f"subject=CN = caf\u00e9\n{text}\n".replace("\n", " \r\n")
    for data in (der, windows.encode("utf-8-sig"), windows.encode("utf-16")):
        (tmp_path / "saved").write_bytes(data)
        assert read_trust(tmp_path / "saved", "it").certificates == (der,)
    for data in (b"", text[:300].encode(), (tmp_path / "camera.key").read_bytes()):
        (tmp_path / "saved").write_bytes(data)
        with pytest.raises(BadOption, match="no whole certificate"):
            read_trust(tmp_path / "saved", "it")
    with pytest.raises(BadOption, match=r"absent\.pem cannot be read"):
        read_trust("absent.pem", "it")
