"""Lets pages of other origins call the server. `ray/proxy/cors.cfg` covers the proxy's replies."""

from collections.abc import Sequence

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")
EXPOSED = (
    *("Retry-After", "Server-Timing", "WWW-Authenticate"),
    *("X-Frame", "X-Request-ID", "X-Time", "X-Warnings"),
)
PREFLIGHT_SECONDS = 7200  # the longest that Chromium keeps a preflight's answer


def with_cors(app: ASGIApp, origins: Sequence[str]) -> ASGIApp:
    """Cookies are not allowed, as the server reads none. The key is a header like any other."""
    if not origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=METHODS,
        allow_headers=("*",),
        allow_private_network=True,
        expose_headers=EXPOSED,
        max_age=PREFLIGHT_SECONDS,
    )
