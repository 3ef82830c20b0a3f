"""Fetches an HLS playlist and its parts for FFmpeg, which reads them from here on loopback.

FFmpeg does not hand its TLS options on to the addresses in a playlist. Version 8 would send the
password to any server, and version 9 would trust none.
"""

import re
import secrets
import ssl
import threading
import urllib.request
from contextlib import suppress
from http.client import HTTPException, HTTPResponse, IncompleteRead
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.error import HTTPError
from urllib.parse import unquote, urljoin, urlsplit

from .tls import fault_of, untrusted

# Without `tls`, FFmpeg can make no such connection of its own. A proxy that is no address
# overrides $http_proxy, also for the playlist's parts, which an empty one would not.
FFMPEG_OPTIONS = {"protocol_whitelist": "http,tcp,crypto,data", "http_proxy": "none"}
SIGNATURE = b"#EXTM3U"
MAX_PLAYLIST_BYTES = 32 << 20
_ADDRESSES = re.compile(r'^[^#\s][^\r\n]*|(?<=[:,]URI=")[^"]+', re.MULTILINE)


class Relay(ThreadingTCPServer):
    """Runs until `close`. `failure` says why the latest part could not be had, if any could not."""

    daemon_threads = True

    def __init__(
        self, context: ssl.SSLContext, setting: str, timeout: float, uses_proxy: bool
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.failure: str | None = None
        self._context, self._setting, self._seconds = context, setting, timeout
        self._proxies = None if uses_proxy else dict[str, str]()  # None for the environment's
        self._secret = f"/{secrets.token_hex(16)}/"  # other users of the machine can connect too
        self._logins = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        self._cookies = urllib.request.HTTPCookieProcessor().cookiejar
        threading.Thread(target=self.serve_forever, args=[0.1], name="relay", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def local(self, address: str) -> str:
        """Where FFmpeg finds it. Its login stays here, and goes only to its own host and port."""
        url = urlsplit(address)
        if url.scheme not in ("http", "https"):
            return address
        host = url.netloc.rpartition("@")[2]
        if url.username is not None:
            login = unquote(url.username), unquote(url.password or "")
            # With no port, urllib would give the login of https:// to http:// too.
            port = "" if url.port else ":443" if url.scheme == "https" else ":80"
            self._logins.add_password(None, f"{url.scheme}://{host}{port}/", *login)
        path = f"{self._secret}{url.scheme}/{host}{url.path or '/'}"
        return f"http://127.0.0.1:{self.server_address[1]}{path}{url.query and '?'}{url.query}"

    def fetch(self, path: str, byte_range: str | None) -> HTTPResponse:
        if not secrets.compare_digest(path[: len(self._secret)].encode(), self._secret.encode()):
            raise PermissionError
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler(self._proxies),
            urllib.request.HTTPSHandler(context=self._context),
            urllib.request.HTTPCookieProcessor(self._cookies),
            urllib.request.HTTPBasicAuthHandler(self._logins),
            urllib.request.HTTPDigestAuthHandler(self._logins),
        )
        address = path.removeprefix(self._secret).replace("/", "://", 1)
        if not address.startswith(("http://", "https://")):  # `../` in a playlist leads to `file`
            raise PermissionError
        headers = {"User-Agent": "yoloserve"} | ({"Range": byte_range} if byte_range else {})
        try:
            return opener.open(urllib.request.Request(address, None, headers), None, self._seconds)
        except (OSError, HTTPException, ValueError) as error:
            self.failure = self._cause(error)
            raise

    def read(self, reply: HTTPResponse, least: int = 1) -> bytes:
        """The next bytes of its body: fewer than `least` only at its end. An early end raises."""
        data = bytearray()
        try:
            while len(data) < least and (piece := reply.read1(1 << 16)):
                data += piece
            if len(data) < least and reply.length:
                raise IncompleteRead(bytes(data))
        except (OSError, HTTPException):
            self.failure = "the server has broken off"
            raise
        return bytes(data)

    def with_local_addresses(self, playlist: bytes, its_address: str) -> bytes:
        def replace(found: re.Match[str]) -> str:
            return self.local(urljoin(its_address, found[0].strip()))

        return _ADDRESSES.sub(replace, playlist.decode("latin-1")).encode("latin-1")

    def _cause(self, error: Exception) -> str:
        """Never the error's own text, which may repeat the address."""
        if isinstance(error, HTTPError):
            return f"the server answers {error.code}"
        reason = getattr(error, "reason", error)
        if isinstance(reason, ssl.SSLCertVerificationError):
            return untrusted(fault_of(reason), self._setting)
        return getattr(reason, "strerror", None) or "the server gives no answer that can be read"


class _Handler(BaseHTTPRequestHandler):
    """After a fault it hangs up, which FFmpeg takes as it would from the server itself."""

    server: Relay

    def do_GET(self) -> None:
        with (
            suppress(OSError, HTTPException, ValueError),
            self.server.fetch(self.path, self.headers["Range"]) as reply,
        ):
            start = self.server.read(reply, least=len(SIGNATURE))
            if start.startswith(SIGNATURE):
                playlist = start + self.server.read(reply, least=MAX_PLAYLIST_BYTES)
                start = self.server.with_local_addresses(playlist, reply.url)
                self._begin(200, {"Content-Length": str(len(start))})
            else:
                names = ("Content-Length", "Content-Range")
                self._begin(reply.status, {name: reply.headers[name] for name in names})
            self.wfile.write(start)
            while piece := self.server.read(reply):
                self.wfile.write(piece)

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"Connection": "close"}).items():
            if value:
                self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """A path may hold a token."""
