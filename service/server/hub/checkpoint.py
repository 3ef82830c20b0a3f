"""What a restarted hub goes on from. Members bring the settings, which hold passwords."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from yoloserve.engines.storage import replacing

from ..rollout.version import Version
from .cameras import CameraState
from .supervisor import Process


class Checkpoint(BaseModel):
    serving: dict[int, tuple[Version, ...]] = {}  # by launch
    processes: dict[str, Process] = {}
    cameras: dict[str, CameraState] = {}


class CheckpointFile:
    """A thread writes it, so that a slow disk holds up none of the hub's calls."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._saving = Future[None]()

    def load(self) -> Checkpoint:
        with suppress(FileNotFoundError):
            return Checkpoint.model_validate_json(self._path.read_bytes())
        return Checkpoint()

    def save(self, checkpoint: Checkpoint) -> None:
        self._saving.cancel()  # if it has yet to begin
        self._saving = self._thread.submit(self._write, checkpoint.model_dump_json())

    async def flush(self) -> None:
        await asyncio.wrap_future(self._thread.submit(lambda: None))

    def _write(self, text: str) -> None:
        with suppress(OSError):  # a full disk must not stop the hub; the next round tries again
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self._path) as scratch:
                scratch.write_text(text)
