"""A camera's address, which may hold a password: in its login, its path or its query."""

import re
from urllib.parse import quote

_SCHEME = re.compile(r"([A-Za-z][\w+.-]+)://")
_HOST = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?(?=[/?#]|$)")
HIDDEN = "***"
# Any word of a path or a query may be a password, but for those that cameras' makers use.
_USUAL_WORDS = """amp av avi axis bin cam camera cgi ch channel channels flv h hd hevc high hls id
    image img index isapi jpeg jpg live low m main media mjpeg mjpg onvif picture png preview
    profile realmonitor sd sdp snap snapshot stream streaming sub subtype ts u video"""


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


def redacted(address: str, name: str) -> str:
    """With stars for its login, and for each part of its path and query that may be a secret.

    `name` is the camera's, which is none.
    """
    if not (origin := origin_of(address)):
        return f"{scheme_of(address)}://{HIDDEN}" if scheme_of(address) else address
    path, mark, query = with_login(address, "").removeprefix(origin).partition("?")
    usual = {*_USUAL_WORDS.split(), *_words(name)}

    def public(part: str) -> str:
        is_plain = re.fullmatch(r"(?!.*\d{4})[\w.=-]*", part) and usual.issuperset(_words(part))
        return part if is_plain else HIDDEN

    path, query = "/".join(map(public, path.split("/"))), "&".join(map(public, query.split("&")))
    return with_login(origin, login_of(address) and HIDDEN) + path + mark + query


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.lower())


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
