"""A `.data` file, which says where a training run has its names, picture lists and checkpoints."""

import re
from dataclasses import dataclass
from pathlib import Path

from ...errors import ModelError
from ..folders import locate
from ..text import read_lines

COMMENT = re.compile(r"^[#;].*|\s[#;].*")  # a path may hold either sign, but not behind a space


@dataclass(frozen=True)
class DataFile:
    path: Path
    values: dict[str, str]

    def find(self, key: str) -> Path | None:
        """The file or folder that `names`, `train`, `valid` or `backup` gives, if it is there."""
        return locate(self.values[key], self.path) if key in self.values else None

    def require(self, key: str) -> Path:
        if key not in self.values:
            raise ModelError(f"{self.path} has no line `{key} = ...`. Is it a Darknet .data file?")
        if not (found := self.find(key)):
            raise ModelError(
                f"{self.path} has `{key} = {self.values[key][:200]}`, and there is no such file. "
                "Its paths count from the folder that Darknet ran in."
            )
        return found


def read_data(path: Path) -> DataFile:
    values: dict[str, str] = {}
    for line in read_lines(path, "a Darknet .data file"):
        key, _, value = COMMENT.sub("", line).partition("=")
        if value := value.strip().strip("\"'"):
            values.setdefault(key.strip().lower(), value)  # as in Darknet, the first wins
    return DataFile(path, values)
