"""What a restarted hub goes on from. Members bring the settings, which hold passwords."""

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

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        with suppress(FileNotFoundError):
            return cls.model_validate_json((folder / "checkpoint").read_bytes())
        return cls()

    def save(self, folder: Path) -> None:
        with suppress(OSError):  # a full disk must not stop the hub; the next round tries again
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(folder / "checkpoint") as scratch:
                scratch.write_text(self.model_dump_json())
