"""What a server with --watch served last. Its next start needs that if the files are bad."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from yoloserve.engines.errors import EngineError
from yoloserve.engines.storage import cache_dir, replacing, sole_writer

from ...settings import Settings
from .version import VERSIONS, Version

log = logging.getLogger(__name__)


class LastGood:
    """A folder in the cache, for each set of options that says which models to serve."""

    def __init__(self, settings: Settings) -> None:
        given = (*settings.model, settings.cfg, settings.names)
        paths = [one and os.path.abspath(os.path.expanduser(one)) for one in given]
        options = ascii([paths, settings.input_size, settings.precision == "int8"])
        self._folder = cache_dir() / "served" / hashlib.sha256(options.encode()).hexdigest()[:24]
        self._record = self._folder / "versions.json"

    def versions(self) -> dict[str, Version]:
        """By name, with the default first. Empty at a first start, or with a cleared cache."""
        with suppress(OSError, ValidationError):
            versions = VERSIONS.validate_json(self._record.read_bytes())
            if all(self.file(digest).exists() for one in versions for _, digest in one.files):
                return {one.name: one for one in versions}
        return {}

    def file(self, digest: str) -> Path:
        return self._folder / f"{digest}.file"

    def save(self, versions: Sequence[Version], fetch: Callable[[str, Path], None]) -> None:
        """`fetch` writes the file with a SHA-256 to a path."""
        needed = {self.file(digest): digest for one in versions for _, digest in one.files}
        try:
            with sole_writer(self._record):
                self._folder.chmod(0o700)  # the user's own files may be private
                for path, digest in needed.items():
                    if not path.exists():
                        with replacing(path) as scratch:
                            fetch(digest, scratch)
                with replacing(self._record) as scratch:
                    scratch.write_bytes(VERSIONS.dump_json(tuple(versions)))
                for path in set(self._folder.glob("*.file")) - needed.keys():
                    path.unlink()
        except EngineError as error:
            log.warning("the next start will have only the models' own files to go by: %s", error)
