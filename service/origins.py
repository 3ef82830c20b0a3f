"""The origins of `--cors-origin`. The proxy reads them too, so this imports little."""

import re
from collections.abc import Iterable

VARIABLE = "YOLOSERVE_CORS_ORIGIN"
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9._-]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?/?", re.A)
_USUAL_PORTS = {"http": "80", "https": "443"}


def parse_origins(given: str | Iterable[str]) -> list[str]:
    """Each as a browser writes it in `Origin`. A text may list several, with commas between."""
    listed = given if isinstance(given, str) else ",".join(given)
    return [_parse(text.strip()) for text in listed.split(",") if text.strip()]


def _parse(text: str) -> str:
    if text in ("*", "null"):
        return text
    if not (match := _ORIGIN.fullmatch(text.lower())):
        raise ValueError(
            f"{text[:100]!r} is not an origin. Give a page's scheme, host and port in ASCII, with "
            "no path or wildcard, such as http://localhost:3000; or * alone for any page"
        )
    scheme, host, port = match.groups()
    if port in (None, _USUAL_PORTS.get(scheme)):
        return f"{scheme}://{host}"
    return f"{scheme}://{host}:{port}"
