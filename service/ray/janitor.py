"""Clears up after a `serve` that was killed outright: Ray's last processes, and its folder.

It runs as a program, and imports little, as it lives beside every server.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock

# Not TMPDIR, whose length could push Ray's sockets past the limit on their paths.
PARENT, PREFIX = Path("/tmp"), "ys-"
INNER, LOCK = "r", "in-use"


@contextmanager
def private_folder() -> Iterator[Path]:
    """A folder that only this user can enter, and that lasts no longer than this process.

    Ray makes the folder that it is given writable by all, so that is one level down.
    """
    _remove_abandoned()
    outer = Path(tempfile.mkdtemp(dir=PARENT, prefix=PREFIX))
    command = [sys.executable, "-P", __file__, str(outer)]
    with (
        FileLock(outer / LOCK),
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True),
    ):
        (inner := outer / INNER).mkdir()
        try:
            yield inner
        finally:
            shutil.rmtree(outer, ignore_errors=True)


def _remove_abandoned() -> None:
    """The folders of servers that were killed together with their janitor, as in a container."""
    for outer in PARENT.glob(f"{PREFIX}*"):
        with suppress(OSError):  # a lock that is held raises one too
            # The inner folder is made under the lock, so its server is past taking that.
            if outer.lstat().st_uid == os.getuid() and (outer / INNER).is_dir():
                with FileLock(outer / LOCK, timeout=0):
                    shutil.rmtree(outer, ignore_errors=True)


def _clear_up(folder: str) -> None:
    sys.stdin.read()  # returns when `serve` has ended, however it did
    ours = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(place.startswith(folder + os.sep) for place in _places_of(process)):
                process.kill()
                ours.append(process)
    psutil.wait_procs(ours, timeout=2)
    shutil.rmtree(folder, ignore_errors=True)


def _places_of(process: psutil.Process) -> list[str]:
    """Its HOME. Ray's workers and agents write their title over that, but keep their logs open."""
    if process.name().startswith("ray::"):
        return [file.path for file in process.open_files()]
    return [process.environ().get("HOME", "")]


if __name__ == "__main__":
    _clear_up(sys.argv[1])
