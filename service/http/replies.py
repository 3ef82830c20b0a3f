"""JSON replies, and the status and headers that go with each kind of error."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import orjson
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from yoloserve.plugins.errors import Error

from ..errors import RequestError
from ..server.admission import Displaced

log = logging.getLogger(__name__)

HUNG_UP = 499  # nginx's status for it; only the metrics and the log see it
_CLOSE = {"Connection": "close"}  # or Ray would go on reading the body
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: _CLOSE,
    413: _CLOSE,
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}


@dataclass(frozen=True)
class Problem:
    """An error as the client is to hear of it. Each protocol has its own body for one."""

    status: int
    text: str
    headers: Mapping[str, str] | None = None


def json_reply(
    body: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(orjson.dumps(body), status, headers, "application/json")


def problem_for(error: Exception) -> Problem:
    if isinstance(error, Displaced):
        return Problem(error.status, str(error), _HEADERS[error.status] | _CLOSE)
    if isinstance(error, RequestError):
        return Problem(error.status, str(error), _HEADERS.get(error.status))
    if isinstance(error, Error):  # its text may name the server's files, so no client gets it
        _log_once(str(error))
        return Problem(503, "the engine has failed; the server's log has the cause", _HEADERS[503])
    if isinstance(error, HTTPException):
        return Problem(error.status_code, error.detail, error.headers)
    if isinstance(error, ClientDisconnect):
        return Problem(HUNG_UP, "the client hung up")
    log.error("a request failed", exc_info=error)
    return Problem(500, "an internal error; the server's log has the details")


@lru_cache(64)  # every request fails alike until Ray has replaced the replica
def _log_once(cause: str) -> None:
    log.error("requests get a 503: %s", cause)
