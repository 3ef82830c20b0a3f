"""The syntax of a cfg file."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import ModelError

log = logging.getLogger(__name__)

MAX_BYTES = 1 << 20
ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "silence": "empty",
}
# A semicolon in front of a number is more likely a wrong separator than a comment.
COMMENT = re.compile(r"^;.*|#.*|;(?![-.\d]).*")
# As C's atof does, Darknet ignores letters behind a number, such as the f of 0.5f. The bounds on
# digits and exponent keep a number finite.
NUMBER = re.compile(r"([-+]?(?:\d{1,9}(?:\.\d*)?|\.\d+)(?:e(?:-\d+|\+?0*\d))?)[a-z]*", re.ASCII)


@dataclass
class Section:
    path: Path
    line: int
    kind: str
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)

    def where(self, key: str = "") -> str:
        return f"{self.path}, line {self.lines.get(key, self.line)}"

    def error(self, problem: str, key: str = "") -> ModelError:
        return ModelError(f"{self.where(key)}: {problem}")

    def numbers(self, key: str) -> list[float]:
        if key not in self.values:
            raise self.error(f"[{self.kind}] needs `{key}`")
        found = []
        for item in self.values[key].split(","):
            if not (match := NUMBER.fullmatch(item)):
                problem = f"{item[:40]!r} is not a usable number" if item else "a stray comma"
                raise self.error(f"`{key}`: {problem}", key)
            found.append(float(match[1]))
        return found

    def number(self, key: str, default: float | None = None) -> float:
        if key not in self.values and default is not None:
            return default
        first, *rest = self.numbers(key)
        if rest:
            raise self.error(f"`{key}` takes one number; write decimals with a point", key)
        return first

    def integer(self, key: str, default: int | None = None, *, least: int = 0) -> int:
        value = int(self.number(key, default))
        if value < least:
            raise self.error(f"`{key}` is {value}; it must be at least {least}", key)
        return value

    def flag(self, key: str) -> bool:
        return int(self.number(key, 0)) != 0

    def word(self, key: str, default: str, choices: Collection[str]) -> str:
        value = self.values.get(key, default)
        if value not in choices:
            known = ", ".join(sorted(choices))
            raise self.error(f"unknown {key} {value[:40]!r}. Supported: {known}", key)
        return value


def read_cfg(path: Path) -> list[Section]:
    """The sections in order, starting with [net]."""
    if path.stat().st_size > MAX_BYTES:
        raise ModelError(f"{path} is over {MAX_BYTES:,} bytes, so it is no cfg file")
    sections: list[Section] = []
    text = path.read_text("utf-8-sig", errors="replace")  # only comments go beyond ASCII
    for number, raw in enumerate(text.split("\n"), 1):
        line = COMMENT.sub("", "".join(raw.split())).lower()  # Darknet drops every space
        if not line:
            continue
        key, equals, value = line.partition("=")
        if line.startswith("["):
            kind = line.strip("[]")
            sections.append(Section(path, number, ALIASES.get(kind, kind)))
        elif not sections:
            raise ModelError(
                f"{path}, line {number}: found {raw[:40]!r} where [net] should come. "
                "Is this a Darknet cfg, saved as UTF-8 text?"
            )
        elif not (equals and value):
            log.warning("%s, line %d: ignoring %r, as Darknet does", path, number, raw[:40])
        elif key not in sections[-1].values:  # the first of two equal keys wins
            sections[-1].values[key] = value.rstrip(",") if key == "anchors" else value
            sections[-1].lines[key] = number
    if not sections or sections[0].kind != "net":
        raise ModelError(f"{path} does not start with [net]. Is this a Darknet cfg?")
    return sections
