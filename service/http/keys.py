"""The API key."""

import hmac

from starlette.requests import Request

from ..settings import Settings

WRONG_KEY = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"


def is_key(settings: Settings, offered: bytes) -> bool:
    return not settings.api_key or hmac.compare_digest(settings.api_key.encode(), offered)


def has_key(settings: Settings, request: Request) -> bool:
    """Whether the request's header has the key, or the server needs none."""
    if not settings.api_key:
        return True
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and is_key(settings, token.strip().encode("latin-1"))
