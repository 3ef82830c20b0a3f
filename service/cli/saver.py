"""Writes every file that a command saves, and decides which existing ones may be replaced.

| The file that is there                       | Is replaced        |
| -------------------------------------------- | ------------------ |
| One that the command reads, by any name      | Never              |
| An empty one, or an earlier result (`kinds`) | Always             |
| Any other picture or model                   | Never              |
| Anything else, which may be someone's labels | With `--overwrite` |
"""

import os
import sqlite3
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from yoloserve.engines.model import Model
from yoloserve.engines.storage import replacing
from yoloserve.plugins.errors import Error

from ..errors import BadOption
from ..imaging.folders import walk_images
from ..settings import Settings
from . import kinds, signals

STDIN, STDOUT, STDERR = 0, 1, 2


class Target(NamedTuple):
    option: str  # that asks for it
    path: Path
    is_earlier_result: kinds.Recogniser = kinds.never


class Saver:
    """Tell it the inputs, `check` each target before the work, and write through it."""

    def __init__(self, overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._unindexed: Iterator[Path | str | int] = iter(())
        # In a temporary file, so that memory does not grow with the number of pictures.
        self._database = sqlite3.connect("")
        self._database.executescript(
            """
            CREATE TABLE inputs (identity PRIMARY KEY) WITHOUT ROWID;
            CREATE TABLE targets (path PRIMARY KEY, option) WITHOUT ROWID;
            """
        )

    def protect(self, inputs: Iterable[Path | str | int]) -> None:
        """Files or descriptors that the command reads. They are listed once a target exists."""
        self._unindexed = chain(self._unindexed, inputs)

    def protect_model(self, model: Model, settings: Settings) -> None:
        self.protect([*model.files, *model.label_files])
        if settings.calibration:
            self.protect(walk_images(settings.calibration))

    def check(self, target: Target) -> None:
        """Raises if the file may not, or cannot, be written."""
        option, path, _ = target
        if path.is_dir():
            raise BadOption(f"{option} {path} is a folder; name a file")
        if path.is_file() and self._is_input(path):
            raise BadOption(
                f"{option} would overwrite {path}, which this command reads. Save somewhere else"
            )
        if _is_stream(path):
            return
        real = Path(os.path.realpath(path))
        self._claim(option, real)
        if path.is_symlink() and not real.parent.is_dir():
            raise BadOption(f"{option} {path} is a link into {real.parent}, which is not there")
        self.check_folder(option, real.parent)
        if real.exists():
            self._check_replaceable(target, real)

    def check_folder(self, option: str, folder: Path) -> None:
        """Raises unless files can be made in it, once it has been made itself."""
        nearest = next(filter(os.path.lexists, [folder, *folder.absolute().parents]))
        if not nearest.is_dir():
            raise BadOption(f"{option} needs {nearest} to be a folder, and it is not")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise BadOption(f"{option} cannot write in {nearest}: that folder is read-only")

    def write(self, target: Target, data: bytes) -> None:
        with self.open(target) as file:
            file.write(data)

    @contextmanager
    def open(self, target: Target) -> Iterator[BinaryIO]:
        """As `scratch`, but opened."""
        with self.scratch(target) as scratch:
            # Opened by its name, a redirected descriptor would lose its place in the file.
            descriptor = _descriptor(scratch)
            with open(scratch if descriptor is None else os.dup(descriptor), "wb") as file:
                yield file

    @contextmanager
    def scratch(self, target: Target) -> Iterator[Path]:
        """Where to write. That file takes the target's name if the block ends without an error."""
        self.check(target)
        path = target.path
        if _is_stream(path):
            yield path
            return
        scratch = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with signals.deferred(), replacing(path) as scratch:
                yield scratch
                if path.exists():  # someone may have saved it during a long run
                    self.check(target)
        except OSError as error:
            names_another = scratch and error.filename and scratch.name not in str(error.filename)
            if names_another or isinstance(error, BrokenPipeError):  # the block has other outputs
                raise
            raise Error(
                f"{target.option} cannot write {path}: {error.strerror or error}. No part of it "
                "was saved"
            ) from error

    def _check_replaceable(self, target: Target, real: Path) -> None:
        option, path, is_earlier_result = target
        if not os.access(real, os.W_OK):
            raise BadOption(f"{option} would overwrite {path}, which is read-only")
        if not real.stat().st_size or is_earlier_result(real):
            return
        if original := kinds.original(path) or kinds.original(real):
            raise BadOption(
                f"{option} would overwrite {path}, which may be an original {original}. Save "
                "somewhere else, or remove that file first"
            )
        if not self.overwrite:
            raise BadOption(
                f"{option} would overwrite {path}, which may hold someone's labels or other work. "
                "Save somewhere else, or add --overwrite"
            )

    def _is_input(self, path: Path) -> bool:
        rows = ([identity] for identity in map(_identity, self._unindexed) if identity)
        self._database.executemany("INSERT OR IGNORE INTO inputs VALUES (?)", rows)
        query = "SELECT 1 FROM inputs WHERE identity = ?"
        return bool(self._database.execute(query, [_identity(path)]).fetchone())

    def _claim(self, option: str, path: Path) -> None:
        key = os.fsencode(os.path.normcase(path))
        self._database.execute("INSERT OR IGNORE INTO targets VALUES (?, ?)", (key, option))
        query = "SELECT option FROM targets WHERE path = ?"
        (first,) = self._database.execute(query, [key]).fetchone()
        if first != option:
            raise BadOption(f"{first} and {option} would both write {path}; give each its own file")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()


def _identity(file: Path | str | int) -> str | None:
    """The same for every name of a file, and for a descriptor that has it open."""
    with suppress(OSError, ValueError):  # a listed picture may be missing, or have no valid name
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode):
            return f"{status.st_dev}:{status.st_ino}"
    return None


def _is_stream(path: Path) -> bool:
    """A pipe, a device, or a file that the caller has opened for us. It is written as it goes."""
    return path.exists() and (not path.is_file() or _descriptor(path) is not None)


def _descriptor(path: Path) -> int | None:
    """For a file that is named as `/dev/fd/3`, or that standard output or error goes to."""
    if not (identity := _identity(path)):
        return None
    if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
        return int(path.name)
    return next((one for one in (STDOUT, STDERR) if _identity(one) == identity), None)
