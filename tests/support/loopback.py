"""A small HTTP server on a thread of the test's own process."""

import ssl
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer


@contextmanager
def http_server(handler, port=0, certificate=None, **attributes):
    """The server has its `attributes` before it takes a request, and its `scheme` and `host`."""
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.scheme = "https" if certificate else "http"
        server.host = f"127.0.0.1:{server.server_port}"
        vars(server).update(attributes)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
