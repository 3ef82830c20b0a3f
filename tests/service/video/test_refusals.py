"""A server that refuses us gets its true cause."""

import socket

import pytest

from yoloserve.service.video import refusals
from yoloserve.service.video.sources import open_source
from yoloserve.service.video.tls import SYSTEM

from .test_live import replying, rtsp, serving


def cause(handle, scheme="rtsp", login="me:secret@"):
    with serving(handle) as host, pytest.raises(ConnectionError) as caught:
        open_source(f"{scheme}://{login}{host}/live")
    assert "secret" not in str(caught.value)
    return str(caught.value)


def answering(scheme, status, header="Content-Length: 0"):
    if scheme == "rtsp":
        return rtsp(status, header, [])
    return replying(f"HTTP/1.1 {status}\r\n{header}\r\nConnection: close\r\n\r\n".encode())


def digest(algorithm):
    return f'WWW-Authenticate: Digest realm="c", nonce="1", algorithm="{algorithm}"'


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
@pytest.mark.parametrize(
    ("status", "header", "expected"),
    [
        ("401 No", digest("MD5"), "refuses the user or the password"),
        ("401 No", digest("SHA-1"), "a digest by SHA-1"),
        ("401 No", "WWW-Authenticate: NTLM", "only a login by NTLM"),
        ("403 No", "Server: c", "forbids this user"),
        ("404 No", "Server: c", "no stream at that path"),
        ("453 Not Enough Bandwidth", "Server: c", "453, as cameras do that have too many viewers"),
        ("503 Busy", "Server: c", "503, as cameras do that have too many viewers"),
        ("500 Fault", "Server: c", "the error 500"),
    ],
)
def test_each_answer_has_its_own_cause(scheme, status, header, expected):
    said = cause(answering(scheme, status, header), scheme)
    assert expected in said
    assert ("password" in said) == ("password" in expected)


def test_sha_256_is_named_unless_ffmpeg_knows_it():
    said = cause(answering("rtsp", "401 No", f"{digest('MD5')}\r\n{digest('SHA-256')}"))
    assert ("password" if "SHA-256" in refusals.DIGESTS else "a digest by SHA-256") in said


def test_a_missing_login_is_no_wrong_password():
    assert "asks for a login" in cause(answering("rtsp", "401 No", digest("MD5")), login="")


@pytest.mark.parametrize("scheme", ["rtsp", "http", "https"])
def test_a_hang_up_is_no_missing_host(scheme):
    said = cause(lambda client: client.recv(4096), scheme)
    assert "hangs up with no answer" in said
    assert "password" not in said


def test_a_tls_close_before_the_handshake_is_a_hang_up():
    """Debian 12's Python reports a plain close of the socket in the same way."""
    close_notify = bytes([21, 3, 3, 0, 2, 1, 0])
    assert "hangs up with no answer" in cause(replying(close_notify), "https")


def test_the_wrong_scheme_for_a_port_is_named():
    assert "in HTTP, not in RTSP" in cause(answering("http", "400 Bad"), "rtsp")
    assert "no TLS" in cause(answering("http", "400 Bad"), "rtsps")


def test_a_host_that_is_not_found_is_named(monkeypatch):
    def fail(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    assert refusals.why_unreadable("rtsp://localhost/live", SYSTEM) == "its host is not found"
