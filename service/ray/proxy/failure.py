"""Why no replica can start. With none to ask, the proxy reads that from a file on its node."""

import json
import os
from contextlib import suppress
from pathlib import Path


def failure_file() -> Path:
    """In the folder that Ray gives to this node's proxy."""
    folder = os.environ.get("RAY_SERVE_HAPROXY_SERVER_STATE_BASE", "/tmp/haproxy-serve")
    return Path(folder, "yoloserve-failure.json")


def problem(text: str) -> str:
    """One body for our own clients and for DeepStack's."""
    return json.dumps({"detail": text, "success": False, "error": text})


def note_start(failure: str | None) -> None:
    """Record how the latest start of a replica went. Being unable to must not hide its cause."""
    file = failure_file()
    with suppress(OSError):
        if failure is None:
            file.unlink()
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        scratch = file.with_suffix(f".{os.getpid()}")
        scratch.write_text(problem(f"no replica can start: {failure}"))
        scratch.replace(file)
