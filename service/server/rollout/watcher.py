"""Notices that model files have changed, and waits until they rest.

It polls, because inotify tells nothing of what another machine writes to a network volume. It
follows links anew each time, because a ConfigMap changes its files by swapping one link.
"""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from yoloserve.engines.loaders.folders import files_in
from yoloserve.engines.loaders.sources import MODEL_SUFFIXES

REST_SECONDS = 1.5  # files must stay the same for this long
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 15, 3600


class Stamp(NamedTuple):
    """`cp -p` keeps a file's size and date. Its inode or its time of change then differs."""

    size: int
    modified: int
    changed: int
    inode: int


def stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class Watcher:
    def __init__(self, sources: Iterable[str]) -> None:
        paths = (Path(os.path.expanduser(source)).absolute() for source in sources)
        self._folders = {path if path.is_dir() else path.parent for path in paths if path.exists()}
        self._files: set[Path] = set()
        self.stamps: dict[Path, Stamp | None] = {}  # as of the last `is_due`
        self._due: float | None = time.monotonic()
        self._retry_seconds = FIRST_RETRY_SECONDS

    def add(self, files: Iterable[Path]) -> None:
        """Watch these too, and the model files beside them."""
        self._files.update(files)
        self._folders.update(file.parent for file in self._files)

    def is_due(self) -> bool:
        """True once for each change that has come to rest, and for each retry."""
        listed = files_in(self._folders, *MODEL_SUFFIXES, ".names", ".data")
        stamps = {path: stamp(path) for path in (*listed, *self._files)}
        if stamps != self.stamps:
            self.stamps, self._due = stamps, time.monotonic() + REST_SECONDS
            self._retry_seconds = FIRST_RETRY_SECONDS
        if self._due is None or time.monotonic() < self._due:
            return False
        self._due = None
        return True

    def retry_later(self) -> None:
        """The cause may lie outside the files: a volume that was away, or a GPU that was full."""
        self._due = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, LAST_RETRY_SECONDS)
