"""The files that `detect` was given, and the names that it has handed out.

Both are kept in a temporary SQLite file, so that memory does not grow with their number.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..errors import BadOption
from ..imaging.folders import walk_names


class Input(NamedTuple):
    """Its paths are made on demand, as making them takes longer than printing its result."""

    source: str  # as it was given
    is_in_folder: bool
    parts: bytes  # of its name. With a zero byte between them, names sort as paths do

    @property
    def name(self) -> Path:
        """The path below the folder that was given, or else its last part."""
        return Path(self._name)

    @property
    def path(self) -> Path:
        return Path(self.source, self._name) if self.is_in_folder else Path(self.source)

    @property
    def _name(self) -> str:
        return os.fsdecode(self.parts).replace("\0", os.sep)


class Listing:
    """It is whole before any output is written, so no output is taken for an input."""

    def __init__(self, sources: Sequence[Path]) -> None:
        self._sources = [(source, source.is_dir()) for source in sources]
        self._database = sqlite3.connect("")
        self._database.executescript(
            """
            CREATE TABLE inputs (source, name, PRIMARY KEY (source, name)) WITHOUT ROWID;
            CREATE TABLE claims (kind, key, owner, count, PRIMARY KEY (kind, key)) WITHOUT ROWID;
            """
        )
        for index, (source, is_folder) in enumerate(self._sources):
            names = walk_names(source) if is_folder else [(source.name,)]
            rows = ((index, os.fsencode("\0".join(parts))) for parts in names)
            if not self._database.executemany("INSERT INTO inputs VALUES (?, ?)", rows).rowcount:
                raise BadOption(f"the folder {source} holds no images")

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM inputs").fetchone()[0]

    def __iter__(self) -> Iterator[Input]:
        for index, (source, is_folder) in enumerate(self._sources):
            names = self._sorted_names(index) if is_folder else [os.fsencode(source.name)]
            yield from map(partial(Input, str(source), is_folder), names)

    def _sorted_names(self, source: int) -> Iterator[bytes]:
        """Many in each row: a row gives up the interpreter's lock, which a GPU's executor takes."""
        query = """
            SELECT group_concat(hex(name)) FROM (
                SELECT name FROM inputs WHERE source = ? AND name > ? ORDER BY name LIMIT 1024
            )
        """
        last = b""
        while joined := self._database.execute(query, (source, last)).fetchone()[0]:
            *_, last = names = sorted(map(bytes.fromhex, joined.split(",")))
            yield from names

    @property
    def root(self) -> Path:
        """The nearest folder that all the sources lie in."""
        folders = (source if is_folder else source.parent for source, is_folder in self._sources)
        return Path(os.path.commonpath([os.path.abspath(folder) for folder in folders]))

    def claim(self, kind: str, key: object, owner: object = "") -> tuple[str, int]:
        """Who first claimed this key of this kind, and how many claims it has had with this one."""
        where = (kind, os.fsencode(str(key)))
        self._database.execute(
            "INSERT INTO claims VALUES (?, ?, ?, 1) ON CONFLICT (kind, key) "
            "DO UPDATE SET count = count + 1",
            (*where, os.fsencode(str(owner))),
        )
        query = "SELECT owner, count FROM claims WHERE kind = ? AND key = ?"
        first, count = self._database.execute(query, where).fetchone()
        return os.fsdecode(first), count

    def is_claimed(self, kind: str, key: object) -> bool:
        query = "SELECT 1 FROM claims WHERE kind = ? AND key = ?"
        return bool(self._database.execute(query, (kind, os.fsencode(str(key)))).fetchone())

    def unique_stem(self, kind: str, name: Path) -> Path:
        """`a` for the first `a.jpg` or `a.png`, then `a-2`, and so on."""
        stem = name.parent / name.stem
        _, count = self.claim(kind, stem)
        unique = stem
        while count > 1:
            unique = name.parent / f"{name.stem}-{count}"
            if self.claim(kind, unique)[1] == 1:
                break
            _, count = self.claim(kind, stem)
        return unique

    def close(self) -> None:
        self._database.close()
