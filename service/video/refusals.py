"""Asks a server why FFmpeg could not open its address, as one error of FFmpeg's has many causes.

The one request that this takes carries no login, so it brings no camera closer to a lockout.
"""

import re
import socket
import ssl
from contextlib import ExitStack
from urllib.parse import SplitResult, quote, urlsplit

import av

from .tls import Trust

PORTS = {"http": 80, "https": 443, "rtsp": 554, "rtsps": 322}
PROBE_SECONDS, HEAD_BYTES = 2, 8192
MOST_LOGIN_BYTES = 127  # FFmpeg cuts a longer one short for RTSP
ENCODING = "In a password, write % as %25, @ as %40, # as %23, / as %2F and ? as %3F"
WRONG_LOGIN = "it refuses the user or the password"
TOO_MANY = "as cameras do that have too many viewers"
_STATUS = re.compile(r"(HTTP|RTSP)/[\d.]+ +(\d{3})")
_CHALLENGE = re.compile(r"^www-authenticate: *(\w{1,20})(.*)", re.IGNORECASE | re.MULTILINE)
_ALGORITHM = re.compile(r'algorithm *= *"?([\w-]{1,20})', re.IGNORECASE)
_KNOWS_SHA_256 = tuple(map(int, re.findall(r"\d+", av.ffmpeg_version_info)[:2])) >= (9, 1)
DIGESTS = ("MD5", "MD5-sess", *(("SHA-256", "SHA-256-sess") if _KNOWS_SHA_256 else ()))


def why_unauthorized(address: str, trust: Trust) -> str:
    """For a 401."""
    url = urlsplit(address)
    if url.username is None:
        return f"it asks for a login; write its address as {url.scheme}://USER:PASSWORD@HOST/..."
    try:
        head = _ask(url, trust)
    except (OSError, ValueError):
        head = ""
    if (status := _STATUS.match(head)) and status[2].startswith("3"):
        return f"{WRONG_LOGIN} after a redirect. A login follows none to another server"
    challenges = _CHALLENGE.findall(head)
    kinds = {kind.capitalize() for kind, _ in challenges}
    digests = [rest for kind, rest in challenges if kind.lower() == "digest"]
    if kinds and kinds.isdisjoint({"Basic", "Digest"}):
        names = " or ".join(sorted({kind for kind, _ in challenges}))
        return f"it takes only a login by {names}; set it to take Digest or Basic"
    # Of several digests, FFmpeg answers the last.
    if digests and (named := _ALGORITHM.search(digests[-1])) and named[1] not in DIGESTS:
        return (
            f"it asks for a digest by {named[1]}, which FFmpeg {av.ffmpeg_version_info} cannot "
            "give. Set the camera's digest to MD5 alone; SHA-256 needs a PyAV with FFmpeg 9.1"
        )
    if url.scheme.startswith("rtsp") and len(url.netloc.rpartition("@")[0]) > MOST_LOGIN_BYTES:
        return f"FFmpeg takes a login of up to {MOST_LOGIN_BYTES} characters, percent-encoded"
    return f"{WRONG_LOGIN}. {ENCODING}"


def why_unreadable(address: str, trust: Trust) -> str | None:
    """For any other error. None if the answer shows nothing that is wrong."""
    try:
        url = urlsplit(address)
        if url.scheme not in PORTS:
            socket.getaddrinfo(url.hostname, None)
            return None
        head = _ask(url, trust)
    except (socket.gaierror, ValueError) as error:
        if isinstance(error, ssl.SSLCertVerificationError):  # that is for `Trust` to explain
            return None
        return "its host is not found" + (f". {ENCODING}" if "@" in address else "")
    except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionResetError, BrokenPipeError):
        head = ""
    except ssl.SSLError as error:
        return f"it gives no TLS that we can use ({error.reason}); check the scheme and the port"
    except OSError:
        return None
    if not head:
        return f"it hangs up with no answer, {TOO_MANY}, or if the scheme or the port is wrong"
    status, spoken = _STATUS.match(head), url.scheme[:4].upper()
    if not status or status[1] != spoken:
        other = status[1] if status else "another protocol"
        return f"it answers in {other}, not in {spoken}; check the scheme and the port"
    if status[2] in ("429", "453", "503"):
        return f"it answers {status[2]}, {TOO_MANY}"
    is_refusal = int(status[2]) >= 400 and status[2] != "401"
    return f"it answers with the error {status[2]}" if is_refusal else None


def _ask(url: SplitResult, trust: Trust) -> str:
    """The head of its answer. It follows no redirect."""
    host = url.netloc.rpartition("@")[2]
    path = quote(f"{url.path or '/'}{url.query and '?'}{url.query}", safe="%/?&=:;,@+$!*'()[]")
    if url.scheme.startswith("rtsp"):
        request = f"DESCRIBE {url.scheme}://{host}{path} RTSP/1.0\r\nCSeq: 1"
    else:
        request = f"GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close"
    with ExitStack() as held:
        place = url.hostname, url.port or PORTS[url.scheme]
        connection = held.enter_context(socket.create_connection(place, PROBE_SECONDS))
        if url.scheme.endswith("s"):
            secure = trust.context(url.geturl()).wrap_socket(connection, server_hostname=place[0])
            connection = held.enter_context(secure)
        connection.sendall(f"{request}\r\n\r\n".encode())
        head = b""
        while b"\r\n\r\n" not in head and (piece := connection.recv(HEAD_BYTES - len(head))):
            head += piece
    return head.partition(b"\r\n\r\n")[0].decode("latin-1")
