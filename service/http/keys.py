"""The API keys and the admin keys. `Route.call` is what requires one."""

import hmac
from typing import Literal

from starlette.requests import Request

from ..errors import Forbidden, RequestError, Unauthorized
from ..settings import Settings

WRONG_KEY = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
# An entry of a request's scope while it has yet to show the key: the form's field that may hold it.
AWAITED_FIELD = "yoloserve.key_field"

AdminAccess = Literal["off", "needed", "granted"]


def is_key(settings: Settings, offered: bytes) -> bool:
    return _is_among(settings.api_key, offered) or _is_among(settings.admin_key, offered)


def has_key(settings: Settings, request: Request) -> bool:
    """Whether the request's header has a key, or the server needs none."""
    return not settings.api_key or is_key(settings, _bearer(request))


def admin_access(settings: Settings, request: Request) -> AdminAccess:
    if not settings.admin_key:
        return "off"
    return "granted" if _is_among(settings.admin_key, _bearer(request)) else "needed"


def admin_refusal(settings: Settings, request: Request) -> RequestError:
    if not settings.admin_key and has_key(settings, request):
        return Forbidden(
            "this server's cameras cannot be changed by a request. To allow that, start it with "
            "--admin-key KEY (YOLOSERVE_ADMIN_KEY)"
        )
    if is_key(settings, _bearer(request)):
        return Forbidden("this key can read only; to change a camera, send the admin key")
    return Unauthorized("the admin key is missing or wrong; send it as `Authorization: Bearer KEY`")


def _bearer(request: Request) -> bytes:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.encode("latin-1") if scheme.lower() == "bearer" else b""


def _is_among(keys: list[str] | None, offered: bytes) -> bool:
    return any(hmac.compare_digest(offered.strip(), key.encode()) for key in keys or ())
