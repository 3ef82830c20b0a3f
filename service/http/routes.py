"""The one table of routes. Each protocol lists its own, at the end of its file."""

from starlette.routing import compile_path

from . import cameras, deepstack, history, native, track
from .protocol import Protocol, Route

PROTOCOLS = (
    native.PROTOCOL,
    deepstack.PROTOCOL,
    track.PROTOCOL,
    cameras.PROTOCOL,
    history.PROTOCOL,
)
ROUTES = tuple(route for protocol in PROTOCOLS for route in protocol.routes)

_FIXED = {(route.method, route.path): route for route in ROUTES if "{" not in route.path}
_PATTERNS = [(route, compile_path(route.path)[0]) for route in ROUTES if "{" in route.path]


def find_route(method: str, path: str) -> tuple[Route | None, dict[str, str]]:
    """The route, and the values of its path's parameters. A fixed path wins over a pattern."""
    if route := _FIXED.get((method, path)):
        return route, {}
    for route, pattern in _PATTERNS:
        if route.method == method and (match := pattern.match(path)):
            return route, match.groupdict()
    return None, {}


def find_protocol(path: str) -> Protocol:
    matching = (protocol for protocol in PROTOCOLS if path.startswith(protocol.prefix))
    return max(matching, key=lambda protocol: len(protocol.prefix))
