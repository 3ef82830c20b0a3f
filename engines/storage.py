"""Where downloads and engines are kept, and how files are written."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from .errors import EngineError


def cache_dir() -> Path:
    chosen = os.environ.get("YOLOSERVE_CACHE_DIR") or user_cache_path("yoloserve")
    return Path(chosen).expanduser().absolute()


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Make other processes wait while this one fills `path` in the cache."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            yield
    except OSError as error:
        raise EngineError(
            f"cannot write to the cache in {path.parent}: {error.strerror or error}. "
            "Free some space there, or set YOLOSERVE_CACHE_DIR to a writable folder."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once it is whole.

    A link stays, and the file that it leads to is replaced. That file's permissions are kept. The
    scratch file is hidden, so that one which a crash has left is not taken for a picture or model.
    """
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".partial-{secrets.token_hex(8)}{path.suffix}")
    scratch.touch(exist_ok=False)
    try:
        with suppress(FileNotFoundError):
            shutil.copymode(target, scratch)
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
