"""Whether the latest replica failed to start. With none to ask, the proxy looks for a file."""

import json
import os
from contextlib import suppress
from pathlib import Path


def failure_file() -> Path:
    """In the folder that Ray gives to this node's proxy."""
    folder = os.environ.get("RAY_SERVE_HAPROXY_SERVER_STATE_BASE", "/tmp/haproxy-serve")
    return Path(folder, "yoloserve-start-failed")


def problem(text: str) -> str:
    """One body for our own clients and for DeepStack's."""
    return json.dumps({"detail": text, "success": False, "error": text})


def note_start(failed: bool) -> None:
    """Record how the latest start of a replica went. Being unable to must not hide its cause."""
    file = failure_file()
    with suppress(OSError):
        if failed:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        else:
            file.unlink()
