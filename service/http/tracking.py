"""Counts each request, with JSON logs writes its line, and trades headers with the proxy."""

import logging
import re
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..server.replica import Replica

log = logging.getLogger(__name__)

HUNG_UP = 499
# The proxy tells in a header how many requests it has refused on each of these.
REFUSED_ROUTES = ("/detect", "/v1/vision/detection", "/v1/vision/custom/{name}")
REFUSED = re.compile(rb"(\d{1,9}) (\d{1,9}) (\d{1,9})")


class Tracking:
    def __init__(self, app: ASGIApp, replica: Replica) -> None:
        self._app, self._replica = app, replica
        self._warned = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), HUNG_UP
        headers = dict(scope["headers"])
        self._count_refused(headers.get(b"x-refused", b""))

        async def reply(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-room", b"%d" % self._replica.room)]
            await send(message)

        try:
            await self._app(scope, receive, reply)
        finally:
            # The route's pattern and not the path, so that clients cannot add series.
            route = getattr(scope.get("route"), "path", "other")
            seconds = time.perf_counter() - started
            self._replica.metrics.request(route, status, seconds)
            if self._replica.settings.json_logs:
                # Serve makes an id if the client sent none, and returns it in the same header.
                request_id = headers.get(b"x-request-id", b"")[:128]
                fields = {"request_id": request_id.decode("latin-1"), "method": scope["method"]}
                fields |= {"route": route, "status": status, "ms": round(1e3 * seconds, 2)}
                log.info("request", extra={"fields": fields})

    def _count_refused(self, header: bytes) -> None:
        if counts := REFUSED.fullmatch(header):
            for route, count in zip(REFUSED_ROUTES, map(int, counts.groups()), strict=True):
                if count:
                    self._replica.metrics.refused(route, count)
        elif not self._warned:
            self._warned = True
            log.warning(
                "requests do not pass through yoloserve-haproxy, so overload will slow the "
                "server; see Overload in docs/deployment.md"
            )
