"""Reads the names of settings as users type them, in a camera, a line or a zone."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import BadOption

WORD = re.compile(r"[^\W\d][\w ]{0,39}")


def known_values(pairs: Iterable[tuple[object, Any]], known: Sequence[str]) -> dict[str, Any]:
    """Names may be in any letter case, and with hyphens. An empty value counts as none."""
    values = {}
    for typed, value in pairs:
        key = str(typed).strip().lower().replace("-", "_")
        if key in values:
            raise BadOption(f"it has {key} twice")
        if key not in known:
            raise BadOption(_unknown(key, value, known))
        values[key] = value
    return {key: value for key, value in values.items() if value is not None}


def nearest_key(key: str, value: Any, known: Sequence[str]) -> str | None:
    cutoff = 0.6 if _may_be_shown(key, value) else 0.75
    return next(iter(difflib.get_close_matches(key, known, n=1, cutoff=cutoff)), None)


def _unknown(key: str, value: Any, known: Sequence[str]) -> str:
    if nearest := nearest_key(key, value, known):
        return f"the setting {key} is unknown; did you mean {nearest}?"
    which = f"the setting {key}" if _may_be_shown(key, value) else "one of its settings"
    return f"{which} is unknown; the settings are {', '.join(known)}"


def _may_be_shown(key: str, value: Any) -> bool:
    """YAML cuts an address that lacks its quotes into keys with no value, password and all."""
    return value is not None and bool(WORD.fullmatch(key))
