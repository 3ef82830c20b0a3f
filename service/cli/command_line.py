"""Any user of the machine can read a process's command line, as `ps` does."""

import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path

log = logging.getLogger(__name__)

ARG_START = 45  # among the fields of /proc/PID/stat that follow the program's name


def hide_arguments(secrets: Iterable[str]) -> None:
    """Write stars over them there, on Linux. `sys.argv` is a copy, and stays as it is."""
    if sys.platform != "linux":
        return
    try:
        shown = hidden = Path("/proc/self/cmdline").read_bytes()
        for secret in map(os.fsencode, secrets):
            for before in (b"\0", b"="):
                hidden = hidden.replace(
                    before + secret + b"\0", before + b"*" * len(secret) + b"\0"
                )
        if hidden != shown:
            fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
            with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
                memory.seek(int(fields[ARG_START]))
                memory.write(hidden)
    except OSError as error:
        log.warning("other users can read passwords in this command line: %s", error.strerror)
