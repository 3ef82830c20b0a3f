"""The server's copy of its models' files, by their SHA-256."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

from yoloserve.engines.errors import ModelError
from yoloserve.engines.storage import replacing, sha256_of

PIECE = 4 << 20  # bytes of a file in one call, as Ray's object store is small


class ModelFiles:
    """They are on disk for a restarted hub, and held open, as a cleaner of /tmp may remove them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: dict[str, BinaryIO] = {p.name: p.open("rb") for p in folder.glob("?" * 64)}

    def __contains__(self, digest: str) -> bool:
        return digest in self._open

    def write(self, offset: int, piece: bytes) -> None:
        """A piece of the next file."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with (self._folder / "incoming").open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(piece)

    def keep(self, digest: str) -> None:
        """File what was written under its SHA-256, unless that is another than `digest`."""
        if sha256_of(self._folder / "incoming") != digest:
            raise ModelError("a file changed while it was read. Is it still being written?")
        self._open[digest] = (self._folder / "incoming").replace(self._folder / digest).open("rb")

    def read(self, digest: str, offset: int) -> bytes:
        return os.pread(self._open[digest].fileno(), PIECE, offset)

    def keep_only(self, digests: Collection[str]) -> None:
        for digest in self._open.keys() - digests:
            self._open.pop(digest).close()
            (self._folder / digest).unlink(missing_ok=True)

    def restore(self) -> None:
        for digest, file in list(self._open.items()):
            if not (self._folder / digest).exists():
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                with replacing(self._folder / digest) as scratch, scratch.open("wb") as copy:
                    file.seek(0)
                    shutil.copyfileobj(file, copy)
