"""The names of `--allowed-host`, and which `Host` headers pass.

A web page can point its own name at 127.0.0.1 (DNS rebinding). The browser then takes a server
there for the page's own, and lets the page read its replies. Such a request has the page's name as
its `Host`. An IP address, a name with no dot and `*.localhost` are no stranger's, so they pass.
"""

import ipaddress
import re
import socket
from collections.abc import Collection

_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_PORT = re.compile(r":\d*$")


def parse_hosts(given: list[str] | None) -> list[str] | None:
    """Each text may list several, with commas between."""
    texts = [text.strip() for text in ",".join(given or ()).split(",")]
    return [_parse(text) for text in texts if text] or None


def _parse(text: str) -> str:
    name = text if _is_address(text) else _without_port(text).removesuffix(".")
    if name == "*" or _NAME.fullmatch(name) or _is_address(name):
        return name
    raise ValueError(
        f"{text[:100]!r} is not a host's name. Give it in ASCII, with no scheme, path or wildcard, "
        "such as vision.example.com; or * alone for any name"
    )


def is_allowed(host: str, allowed: Collection[str]) -> bool:
    """`host` is the header's value. It is empty if there is none, which no browser sends."""
    written = _without_port(host)
    name = written.removesuffix(".")
    return (
        "." not in written
        or f".{name}".endswith(".localhost")
        or _is_address(name)
        or name in allowed
        or "*" in allowed
    )


def is_loopback(host: str) -> bool:
    """Whether a server that listens there can be reached from this machine alone."""
    try:
        found = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError):  # listening will fail too, with the cause
        return False
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def _without_port(host: str) -> str:
    return _PORT.sub("", host.lower())


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name.removeprefix("[").removesuffix("]"))
    except ValueError:
        return False
    return True
