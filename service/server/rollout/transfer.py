"""A model's way from the user's files to the coordinator, and from there to each replica."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.sources import network_files, open_model, with_labels
from yoloserve.engines.model import Model

from ...settings import Settings
from .coordinator import PIECE, Coordinator
from .version import Version, sha256_of
from .watcher import Stamp, stamp


@dataclass(frozen=True)
class Reading:
    """A model as it was found in the user's files."""

    version: Version
    paths: tuple[Path, ...]  # of the version's files
    stamps: dict[Path, Stamp | None]  # of those and the names file, from before they were read

    @property
    def modified(self) -> int:
        return max((one.modified for one in self.stamps.values() if one), default=0)

    def __str__(self) -> str:
        return f"sha256 {self.version.sha256[:12]}, from {', '.join(map(str, self.stamps))}"


def read_model(path: Path, settings: Settings) -> Reading:
    files = network_files(path, settings.cfg)
    stamps = {file: stamp(file) for file in files}
    model, names = with_labels(open_model(path.stem, files, settings.input_size), settings.names)
    stamps |= {file: stamp(file) for file in (*model.files, names) if file and file not in stamps}
    is_darknet = len(files) == 2
    # An ONNX file names the files of its weights by their paths from its own folder.
    places = [f.name if is_darknet else os.path.relpath(f, path.parent) for f in model.files]
    digests = [sha256_of(file) for file in model.files]
    version = Version(
        model.name,
        files=tuple(zip(places, digests, strict=True)),
        labels=model.labels,
        sha256=digests[1 if is_darknet else 0],
    )
    return Reading(version, model.files, stamps)


def upload(reading: Reading, coordinator: Coordinator) -> None:
    for path, (_, digest) in zip(reading.paths, reading.version.files, strict=True):
        upload_file(path, digest, coordinator)
    for path, before in reading.stamps.items():
        if stamp(path) != before:
            raise ModelError(f"{path} changed while it was read. Is it still being written?")


def upload_int8(path: Path, original: Version, coordinator: Coordinator) -> Version:
    """The version whose one file is `path`, the ONNX file that calibrating `original` gave."""
    digest = sha256_of(path)
    upload_file(path, digest, coordinator)
    return replace(original, files=((f"{original.name}.onnx", digest),), calibrated_from=original)


def upload_file(path: Path, digest: str, coordinator: Coordinator) -> None:
    with path.open("rb") as file:
        while piece := file.read(PIECE):
            coordinator.write(file.tell() - len(piece), piece)
    coordinator.keep(digest)


def download_file(coordinator: Coordinator, digest: str, path: Path) -> None:
    with path.open("wb") as file:
        while piece := coordinator.read(digest, file.tell()):
            file.write(piece)


@contextmanager
def downloaded(version: Version, coordinator: Coordinator, settings: Settings) -> Iterator[Model]:
    """The model, with files of its own that last as long as the `with` block."""
    with tempfile.TemporaryDirectory(dir=coordinator.scratch) as folder:
        paths = [Path(folder, place) for place, _ in version.files]
        for path, (_, digest) in zip(paths, version.files, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            download_file(coordinator, digest, path)
        try:
            model = open_model(version.name, paths, settings.input_size)
            yield replace(model, labels=version.labels)
        except ModelError as error:  # users know the file by its name, and not by this folder
            raise ModelError(str(error).replace(folder + os.sep, "")) from None
