"""What a protocol gives to the table in routes.py. A route needs the API key by default."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ..errors import Unauthorized
from ..pipeline.pipeline import Pipeline
from ..server.replica import Replica
from .keys import AWAITED_FIELD, WRONG_KEY, admin_access, admin_refusal, has_key, is_key
from .replies import Problem
from .uploads import delay_refusal

MODEL_NAME = "yoloserve.model"  # in a request's scope, for its line in the log and its counters


def pipeline_for(replica: Replica, request: Request, name: str | None) -> Pipeline:
    """That of the named model, or of the default one. The request now counts as that model's."""
    pipeline = replica.models.pipeline(name)
    request.scope[MODEL_NAME] = pipeline.model.name
    return pipeline


@dataclass(frozen=True)
class Route:
    method: str
    path: str  # may hold a `{parameter}`; it is also the route's label in /metrics
    handler: Callable[[Replica, Request], Awaitable[Response]]  # its docstring goes into /docs
    detects: bool = False  # the proxy refuses such requests when the replicas are full
    docs: Mapping[str, Any] = field(default_factory=dict)  # for FastAPI's `add_api_route`
    is_public: bool = False  # it answers without the key
    is_for_admins: bool = False  # it needs the admin key, and is off if the server has none
    key_field: str | None = None  # the key may also come by this name, in the query or the form

    async def call(self, replica: Replica, request: Request) -> Response:
        """The handler's reply, if the client may have it. Nothing else calls a handler."""
        settings = replica.settings
        if self.is_for_admins and admin_access(settings, request) != "granted":
            await delay_refusal(replica, request)
            raise admin_refusal(settings, request)
        if self.is_public or has_key(settings, request):
            return await self.handler(replica, request)
        if self.key_field:
            if not is_key(settings, request.query_params.get(self.key_field, "").encode()):
                # The field may follow the image. `Upload.read` looks for it, and raises if it is
                # wrong. A handler that reads no upload has been shown no key: its reply is dropped.
                request.scope[AWAITED_FIELD] = self.key_field
            response = await self.handler(replica, request)
            if AWAITED_FIELD not in request.scope:
                return response
        if self.method != "GET":
            await delay_refusal(replica, request)
        raise Unauthorized(WRONG_KEY)


@dataclass(frozen=True)
class Protocol:
    prefix: str  # errors on paths that start with this take its form, even if there is no route
    routes: Sequence[Route]
    error_reply: Callable[[Problem], Response]
