"""Models that are known by name. Each file is fetched once and checked against its checksum."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from ..errors import DownloadError
from ..storage import cache_dir, sole_writer
from ..terminal import stderr

RELEASES = "https://github.com/AlexeyAB/darknet/releases/download/"
CFGS = (
    "https://raw.githubusercontent.com/AlexeyAB/darknet/"
    "59596d7880f6504768df41d6daa586f5cb2b932f/cfg/"
)
TIMEOUT = (3, 20)  # seconds to connect, and between two pieces of a file


@dataclass(frozen=True)
class Remote:
    url: str
    checksum: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def is_in(self, folder: Path) -> bool:
        algorithm, _, digest = self.checksum.partition(":")
        path = folder / self.name
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest() == digest


NAMES = Remote(
    CFGS + "coco.names", "sha256:634a1132eb33f8091d60f2c346ababe8b905ae08387037aed883953b7329af84"
)
KNOWN = {
    "yolov4-tiny": (
        Remote(
            CFGS + "yolov4-tiny.cfg",
            "sha256:f858e3724962eedf3ac44e3b6cb3f0c3d9ed067c306bb831f539c578b924c90e",
        ),
        Remote(
            RELEASES + "yolov4/yolov4-tiny.weights",
            "sha256:cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
        ),
    ),
    "yolov4": (
        Remote(
            CFGS + "yolov4.cfg",
            "sha256:a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34",
        ),
        Remote(RELEASES + "yolov4/yolov4.weights", "sha1:0143deb6c46fcc7f74dd35bf3c14edc3784e99ee"),
    ),
    "yolov4x-mish": (
        Remote(
            CFGS + "yolov4x-mish.cfg",
            "sha256:c26cdc3a9761c9876044665f07a9af1b98724b37ba318ec750195031dd81b802",
        ),
        Remote(
            RELEASES + "darknet_yolo_v4_pre/yolov4x-mish.weights",
            "sha1:a6f2879af2241de2e9730d317a55db6afd0af00b",
        ),
    ),
}


def fetch(name: str) -> Path:
    """The cfg of a known model, with its weights and labels beside it."""
    cfg, weights = KNOWN[name]
    folder = cache_dir() / "models"
    if missing := [remote for remote in (cfg, weights, NAMES) if not remote.is_in(folder)]:
        _retrieve(missing, folder)
    return folder / cfg.name


def _retrieve(missing: list[Remote], folder: Path) -> None:
    import pooch  # these two are slow to import, and most runs download nothing
    import requests

    pooch.get_logger().setLevel(logging.WARNING)
    for index, remote in enumerate(missing):
        with sole_writer(folder / remote.name):
            try:
                pooch.retrieve(
                    _url(remote), remote.checksum, remote.name, folder, downloader=_download
                )
            except (requests.RequestException, ValueError) as error:
                urls = " ".join(map(_url, missing[index:]))
                raise DownloadError(
                    f"could not download {remote.name} ({_reason(error)}). Try again with a "
                    f"network, or put these files in {folder}: {urls}"
                ) from error


def _url(remote: Remote) -> str:
    mirror = os.environ.get("YOLOSERVE_MIRROR")
    return f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url


def _reason(error: Exception) -> str:
    import requests

    if isinstance(error, requests.HTTPError):
        return f"HTTP {error.response.status_code}"
    return type(error).__name__ if isinstance(error, OSError) else "its checksum is wrong"


def _download(url: str, target: str, _: object) -> None:
    import requests

    with requests.get(url, stream=True, timeout=TIMEOUT) as reply:
        reply.raise_for_status()
        os.remove(target)  # pooch has made it for its owner alone, and others may share the cache
        columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
        with Progress(*columns, console=stderr) as bar, open(target, "xb") as file:
            size = int(reply.headers.get("content-length", 0)) or None
            task = bar.add_task(url.rpartition("/")[2], total=size)
            for piece in reply.iter_content(1 << 16):
                bar.advance(task, file.write(piece))
