"""Where the store is. No message here repeats a database's address: it may hold a password."""

import re
from pathlib import Path

from platformdirs import user_data_path
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from ..errors import BadOption

FORM = "a file's path, or postgresql://USER:PASSWORD@HOST:5432/DATABASE"


def default_path(port: int) -> Path:
    """One for each port, so that two servers of one user do not share a file."""
    return user_data_path("yoloserve") / f"store-{port}.db"


def store_url(given: str | None, port: int) -> URL:
    """`given` is the value of --store."""
    text = (given or "").removeprefix("\ufeff").strip()
    if not re.match(r"[\w+:]+://|postgres(ql)?:|.*\bpassword\s*=", text, re.IGNORECASE):
        path = Path(text).expanduser().absolute() if text else default_path(port)
        return URL.create("sqlite", database=str(path))
    scheme, _, rest = text.partition("://")
    if scheme.lower().partition("+")[0] not in ("postgres", "postgresql"):
        raise BadOption(f"--store (YOLOSERVE_STORE) must be {FORM}")
    try:
        url = make_url(f"postgresql+psycopg://{rest}")
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{url.database}":
        raise BadOption(
            f"--store (YOLOSERVE_STORE) must be {FORM}. In a password, write @ as %40 and / as %2F"
        )
    return url


def file_of(url: URL) -> Path | None:
    return Path(url.database or "") if url.drivername == "sqlite" else None


def shown(url: URL) -> str:
    """For the log."""
    return str(
        file_of(url) or URL.create("postgresql", None, None, url.host, url.port, url.database)
    )
