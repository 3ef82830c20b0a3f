import logging
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from yoloserve.plugins.errors import Error

from .. import web
from ..errors import Full, RequestError
from ..server.replica import Replica
from . import deepstack
from .detect import add_detect
from .replies import HEADERS, json_reply
from .schema import KEYED
from .tracking import HUNG_UP, Tracking
from .uploads import check_key

log = logging.getLogger(__name__)

WEB = Path(web.__file__).parent
PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; media-src 'self' blob:"


def create_app(replica: Replica, scrape: Callable[[], Awaitable[bytes]]) -> ASGIApp:
    """`scrape` gives the metrics of all replicas together."""
    app = FastAPI(title="yoloserve", version=version("yoloserve"), redoc_url=None)
    detect = add_detect(app, replica)
    deepstack.add_deepstack(app, replica)

    @app.get("/models", openapi_extra=KEYED)
    async def models(request: Request) -> Response:
        """The models. The first is the default."""
        check_key(replica, request)
        described = [pipeline.describe() for pipeline in replica.pipelines.values()]
        default = described[0]["name"]
        return json_reply({"default": default, "models": described, "notice": replica.notice})

    @app.get("/healthz")
    async def alive() -> Response:
        """The server is alive."""
        return json_reply({"status": "alive"})

    @app.get("/readyz")
    async def ready() -> Response:
        """The server can detect."""
        replica.check_health()
        return json_reply({"status": "ready"})

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Prometheus series for the whole server."""
        return Response(await scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(WEB / "index.html", headers={"Content-Security-Policy": PAGE_POLICY})

    app.mount("/static", StaticFiles(directory=WEB, follow_symlink=True))
    for kind in (Error, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _problem)
    keys = {"key": {"type": "http", "scheme": "bearer"}}
    app.openapi()["components"]["securitySchemes"] = keys
    route = next(route for route in app.routes if getattr(route, "path", "") == "/detect")

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        """Detection goes round FastAPI's middleware and router, to save their CPU time."""
        if scope.get("method") == "HEAD":  # as monitors send; the server leaves the body out
            scope = {**scope, "method": "GET"}
        if (scope.get("method"), scope.get("path")) != ("POST", "/detect"):
            await app(scope, receive, send)
            return
        scope["route"], request = route, Request(scope, receive)
        try:
            response = await detect(request)
        except Exception as error:
            response = await _problem(request, error)
        await response(scope, receive, send)

    return Tracking(dispatch, replica)


async def _problem(request: Request, error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    if isinstance(error, Full):  # the proxy then refuses in our place: see ray/proxy.cfg
        headers = HEADERS[error.status] | {"X-Full": "1"}
    if isinstance(error, HTTPException):
        status, text, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, Error):
        status, text = error.status if isinstance(error, RequestError) else 503, str(error)
    elif isinstance(error, ClientDisconnect):
        status, text = HUNG_UP, "the client hung up"
    else:
        log.error("a request failed", exc_info=error)
        status, text = 500, "an internal error; the server's log has the details"
    body: dict[str, object] = {"detail": text}
    if request.scope["path"].startswith(deepstack.PREFIX):
        body, status = {"success": False, "error": text}, 400 if status == 415 else status
    return json_reply(body, status, headers)
