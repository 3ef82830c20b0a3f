"""The ASGI app: finds a request's route, calls its handler, sends the reply and counts it."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from ..errors import Forbidden, RequestError
from ..hosts import is_allowed
from ..server.replica import Replica
from . import schema
from .page import PageFiles
from .protocol import MODEL_NAME, Route
from .proxy_headers import ProxyHeaders
from .replies import HUNG_UP, problem_for
from .routes import ROUTES, find_protocol, find_route

log = logging.getLogger(__name__)


class App:
    """Calls the handlers itself, as Python's time for each request is what bounds a GPU's replica.

    FastAPI gets the requests that have no route in the table: /docs, static files and mistakes.
    """

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._proxy_headers = ProxyHeaders(replica)
        self._fastapi = _create_fastapi(replica)
        self._is_foreign = lru_cache(64)(self._is_foreign_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._fastapi(scope, receive, send)
            return
        started = time.perf_counter()
        method, headers = scope["method"], dict(scope["headers"])
        self._proxy_headers.read(headers)
        if method == "HEAD":  # as monitors send; the server leaves the body out
            scope = {**scope, "method": "GET"}
        route, scope["path_params"] = find_route(scope["method"], _path(scope))
        status = HUNG_UP  # Ray cancels this task when the client hangs up
        token, users = object(), self._replica.models.users
        if method == "POST":  # a model that --watch replaces stays open until these have ended
            users[token] = None
        try:
            if self._is_foreign(host := headers.get(b"host", b"")):
                response = await _error_reply(Request(scope), _foreign_host(host))
                status = response.status_code
                await response(scope, receive, send)
            elif route:
                response = await self._handle(route, Request(scope, receive))
                status = response.status_code
                await response(scope, receive, send)
            else:
                status = await self._pass_to_fastapi(scope, receive, send)
        finally:
            users.pop(token, None)
            # The route's pattern and not the path, so that clients cannot add series.
            pattern = getattr(route or scope.get("route"), "path", "other")
            seconds, model = time.perf_counter() - started, scope.get(MODEL_NAME, "")
            self._replica.metrics.count_request(pattern, status, seconds, model)
            if self._replica.settings.json_logs:
                _log_request(method, pattern, headers, status, seconds, model)

    def _is_foreign_host(self, host: bytes) -> bool:
        """A key needs no such check, as a stranger's page does not have it."""
        settings = self._replica.settings
        if settings.api_key or not settings.allowed_host:
            return False
        return not is_allowed(host.decode("latin-1"), settings.allowed_host)

    async def _handle(self, route: Route, request: Request) -> Response:
        try:
            response = await route.call(self._replica, request)
            response.raw_headers += self._proxy_headers.for_reply(error=None)
        except Exception as error:
            response = await _error_reply(request, error)
            response.raw_headers += self._proxy_headers.for_reply(error)
        return response

    async def _pass_to_fastapi(self, scope: Scope, receive: Receive, send: Send) -> int:
        """Returns the reply's status."""
        status = HUNG_UP

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._fastapi(scope, receive, note_status)
        return status


def _path(scope: Scope) -> str:
    """Without the route prefix that a Serve config may put the application under."""
    return scope["path"].removeprefix(scope.get("root_path", ""))


async def _error_reply(request: Request, error: Exception) -> Response:
    return find_protocol(_path(request.scope)).error_reply(problem_for(error))


def _foreign_host(host: bytes) -> Forbidden:
    return Forbidden(
        f"this server has no API key, and does not know the name {host[:100].decode('latin-1')!r}. "
        "If that is its name, start it with --allowed-host NAME (YOLOSERVE_ALLOWED_HOST)"
    )


def _log_request(
    method: str, route: str, headers: Mapping[bytes, bytes], status: int, seconds: float, model: str
) -> None:
    fields = {
        # Serve makes an id if the client sent none, and returns it in the same header.
        "request_id": headers.get(b"x-request-id", b"")[:128].decode("latin-1"),
        "method": method,
        "route": route,
        "model": model or None,
        "status": status,
        "ms": round(1e3 * seconds, 2),
    }
    log.info("request", extra={"fields": fields})


def _create_fastapi(replica: Replica) -> FastAPI:
    """It is given the table too, to describe it in /docs and to answer a wrong method with 405."""

    def endpoint(route: Route) -> Callable[[Request], Awaitable[Response]]:
        async def call(request: Request) -> Response:
            return await route.call(replica, request)

        return call

    # FastAPI's own /docs would load Swagger UI from the internet.
    app = FastAPIOffline(title="yoloserve", version=version("yoloserve"), redoc_url=None)
    for route in ROUTES:
        app.add_api_route(
            route.path,
            endpoint(route),
            methods=[route.method],
            name=route.handler.__name__,
            description=inspect.getdoc(route.handler),
            **route.docs,
        )
    app.mount("/static", PageFiles())
    for kind in (HTTPException, RequestError, Exception):
        app.add_exception_handler(kind, _error_reply)
    schema.complete(app.openapi())
    app.swagger_ui_parameters = {"url": "", "spec": schema.with_each_option_once(app.openapi())}
    return app
