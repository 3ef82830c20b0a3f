"""Fills in `${NAME}` in an address of the cameras file, so that the file need hold no password."""

import os
import re
from urllib.parse import quote

from ...errors import BadOption

_VARIABLE = re.compile(r"\$\{\s*([A-Za-z_]\w*)\s*(:?[-?][^}]*)?\}")


def has_variable(address: str) -> bool:
    return bool(_VARIABLE.search(address))


def filled_in(address: str) -> str:
    """A variable holds its text as it is. In a login or a query, that is percent-encoded here."""

    def value_of(found: re.Match[str]) -> str:
        name = found[1]
        if found[2]:
            raise BadOption(f"write the variable as ${{{name}}}; it can have no default")
        if not (value := os.environ.get(name, "").strip("\r\n")):
            raise BadOption(f"its address needs the variable {name}, which is not set, or empty")
        before, after = address[: found.start()], address[found.end() :]
        if "?" in before:
            return quote(value, safe="")
        if "://" in before and "@" in after:
            has_user = ":" in before.partition("://")[2]  # otherwise it may be USER:PASSWORD
            return quote(value, safe="" if has_user else ":")
        return value

    return _VARIABLE.sub(value_of, address)
