"""A camera's address, which may hold a password: in its login, its path or its query."""

import re
from urllib.parse import quote

_SCHEME = re.compile(r"([A-Za-z][\w+.-]+)://")
_HOST = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?(?=[/?#]|$)")
HIDDEN = "***"
# What is taken to be no secret: a part of a path made of short words, and `channel=2` in a query.
_PLAIN_PART = re.compile(r"(?!.*[^._-]{12})[\w.-]{0,20}")
_PLAIN_PAIR = re.compile(r"(\w{1,12}=\d{1,2})?")


def is_address(text: str) -> bool:
    """Also true of a mistyped one that seems to hold a password, such as `rtsp:/me:secret@cam`."""
    return bool(re.match(r"[A-Za-z][\w+.-]+:|.*://|.*:.*@", text, re.DOTALL))


def scheme_of(address: str) -> str:
    match = _SCHEME.match(address)
    return match[1].lower() if match else ""


def shown(address: str) -> str:
    """Its scheme, host and port, for a message. The host is left out if it is in doubt."""
    scheme = scheme_of(address)
    return origin_of(address) or (f"the {scheme} address" if scheme else "the address")


def origin_of(address: str) -> str | None:
    """Its scheme, host and port, unless they are in doubt."""
    scheme, login, rest = _split(address)
    host = _HOST.match(rest)
    if not scheme or not host or "@" in rest or (not login and "@" in address):
        return None
    return f"{scheme}://{host[0]}"


def login_of(address: str) -> str:
    return _split(address)[1]


def with_login(address: str, login: str) -> str:
    scheme, _, rest = _split(address)
    return f"{scheme}://{login}{login and '@'}{rest}" if scheme else address


def redacted(address: str) -> str:
    """With stars for its login, and for all in its path and query that may be a secret."""
    if not (origin := origin_of(address)):
        return f"{scheme_of(address)}://{HIDDEN}" if scheme_of(address) else address
    path, mark, query = with_login(address, "").removeprefix(origin).partition("?")
    path = "/".join(part if _PLAIN_PART.fullmatch(part) else HIDDEN for part in path.split("/"))
    query = "&".join(pair if _PLAIN_PAIR.fullmatch(pair) else HIDDEN for pair in query.split("&"))
    return with_login(origin, login_of(address) and HIDDEN) + path + mark + query


def for_ffmpeg(address: str) -> str:
    """With its login percent-encoded, whether or not it was typed so."""
    scheme, login, rest = _split(address)
    if not scheme:
        return address
    encoded = quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", login), safe="%:")
    return f"{scheme}://{encoded}@{rest}" if login else f"{scheme}://{rest}"


def _split(address: str) -> tuple[str, str, str]:
    """The scheme, the login, and all from the host on."""
    after_scheme = address.partition("://")[2]
    # A host ends at the first `/` or `?`, and an `@` past that belongs to the path or the query.
    # But if what stands before is no host, as in `me:se/cret@cam`, it is the start of a login.
    login, at, host = re.split("[/?]", after_scheme, maxsplit=1)[0].rpartition("@")
    if not _HOST.fullmatch(host) or (at and "@" in after_scheme[len(login) + 1 :].split("/")[0]):
        login, at, _ = after_scheme.rpartition("@")
    return scheme_of(address), login, after_scheme[len(login + at) :]
