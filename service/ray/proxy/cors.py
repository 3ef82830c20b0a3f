"""Fills in `cors.cfg`. Serve's `args` do not reach the proxy, so it reads the variable."""

import os
from pathlib import Path
from string import Template

from ...http.cors import EXPOSED, METHODS, PREFLIGHT_SECONDS
from ...origins import VARIABLE, parse_origins

RULES = Path(__file__).with_name("cors.cfg")
PREFLIGHT_HEADERS = {
    "access-control-allow-methods": ", ".join(METHODS),
    "access-control-allow-headers": "%[req.fhdr(access-control-request-headers)]",
    "access-control-allow-private-network": "true",
    "access-control-max-age": PREFLIGHT_SECONDS,
}


def cors_rules() -> str:
    origins = parse_origins(os.environ.get(VARIABLE, ""))
    if not origins:
        return ""
    return Template(RULES.read_text()).substitute(
        origin_rules="\n".join(map(_origin_rule, origins)),
        exposed=", ".join(EXPOSED),
        preflight_headers=" ".join(f'hdr {k} "{v}"' for k, v in PREFLIGHT_HEADERS.items()),
    )


def _origin_rule(origin: str) -> str:
    """`parse_origins` lets no letter through that means anything to HAProxy."""
    test = "found" if origin == "*" else f"str {origin}"
    value = "str(*)" if origin == "*" else "req.fhdr(origin)"
    return f"    http-request set-var(txn.origin) {value} if {{ req.fhdr(origin) -m {test} }}"
