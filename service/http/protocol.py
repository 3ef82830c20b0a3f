"""What a protocol gives to the table in routes.py."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ..server.replica import Replica
from .replies import Problem


@dataclass(frozen=True)
class Route:
    method: str
    path: str  # may hold a `{parameter}`; it is also the route's label in /metrics
    handler: Callable[[Replica, Request], Awaitable[Response]]  # its docstring goes into /docs
    detects: bool = False  # the proxy refuses such requests when the replicas are full
    docs: Mapping[str, Any] = field(default_factory=dict)  # for FastAPI's `add_api_route`


@dataclass(frozen=True)
class Protocol:
    prefix: str  # errors on paths that start with this take its form, even if there is no route
    routes: Sequence[Route]
    error_reply: Callable[[Problem], Response]
