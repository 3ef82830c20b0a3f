"""The API keys. `Route.call` is what requires one."""

import hmac

from starlette.requests import Request

from ..settings import Settings

WRONG_KEY = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
# An entry of a request's scope while it has yet to show the key: the form's field that may hold it.
AWAITED_FIELD = "yoloserve.key_field"


def is_key(settings: Settings, offered: bytes) -> bool:
    offered = offered.strip()
    return any(hmac.compare_digest(offered, key.encode()) for key in settings.api_key or ())


def has_key(settings: Settings, request: Request) -> bool:
    """Whether the request's header has a key, or the server needs none."""
    if not settings.api_key:
        return True
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and is_key(settings, token.encode("latin-1"))
