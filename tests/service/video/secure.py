"""Certificates, and a web server on loopback that notes each request that reaches it."""

import base64
import shutil
import subprocess
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support.loopback import http_server

LOGIN = "me:hunter2"


def certificate(folder, name, host="IP:127.0.0.1", issuer=None):
    """A PEM file, with its key beside it. With no `host` it is as a camera's from the factory."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    file = folder / f"{name}.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-newkey", "ec"]
    command += ["-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", f"/CN={name}", "-out", file, "-keyout", file.with_suffix(".key")]
    command += ["-addext", f"subjectAltName={host}" if host else "basicConstraints=CA:FALSE"]
    command += ["-CA", issuer, "-CAkey", issuer.with_suffix(".key")] if issuer else []
    subprocess.run(command, check=True, capture_output=True)
    return file


@contextmanager
def web_server(files, certificate=None):
    """`files` has each path's bytes, or an address to redirect to. Those in locked/ need LOGIN."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            found = files.get(self.path[1:])
            login = f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
            if self.path.startswith("/locked/") and self.headers["Authorization"] != login:
                self.reply(401, {"WWW-Authenticate": 'Basic realm="camera"'})
            elif found is None:
                self.reply(404, {})
            elif isinstance(found, str):
                self.reply(302, {"Location": found})
            else:
                first, last = self.headers.get("Range", "bytes=0-")[6:].split("-")
                first, last = int(first), int(last or len(found) - 1)
                headers = {"Content-Range": f"bytes {first}-{last}/{len(found)}"}
                self.reply(206, headers, found[first : last + 1])

        def reply(self, status, headers, body=b""):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.send_header("Connection", "close")
            with suppress(OSError):
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http_server(Handler, 0, certificate, requests=[], handle_error=lambda *_: None) as server:
        server.url = f"{server.scheme}://{LOGIN}@{server.host}"
        yield server
