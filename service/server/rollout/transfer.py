"""A model's way from the user's files to the hub, and from there to each process that runs it."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.sources import network_files, open_model, with_labels
from yoloserve.engines.model import Model
from yoloserve.engines.storage import sha256_of

from ...settings import Settings
from ...video.cameras.config import CameraConfig
from ..causes import encodable
from ..hub.files import PIECE
from ..hub.messages import HUB, Call, Identity, ModelPlan
from .version import Version
from .watcher import Stamp, stamp


@dataclass(frozen=True)
class HubCalls:
    """For a thread beside the event loop. It also has the methods of the launch's `Rollout`."""

    member: Identity
    call: Call
    loop: asyncio.AbstractEventLoop
    scratch: Callable[[], Path]  # gives a private folder on this node

    def sync(self, loaded: frozenset[str], seen: ModelPlan) -> ModelPlan:
        return self._wait("sync", self.member, loaded, seen)

    def cameras(self) -> list[CameraConfig]:
        return self._wait("cameras_of", self.member.launch)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._wait, "rollout", self.member.launch, method)

    def _wait(self, method: str, *arguments: object) -> Any:
        return asyncio.run_coroutine_threadsafe(
            self.call(HUB, method, *arguments), self.loop
        ).result()


@dataclass(frozen=True)
class FoundModel:
    """A model as it was found in the user's files."""

    version: Version
    paths: tuple[Path, ...]  # of the version's files
    stamps: dict[Path, Stamp | None]  # of those and the names file, from before they were read

    @property
    def modified(self) -> int:
        return max((one.modified for one in self.stamps.values() if one), default=0)

    def __str__(self) -> str:
        return f"sha256 {self.version.sha256[:12]}, from {', '.join(map(str, self.stamps))}"


def read_model(path: Path, settings: Settings) -> FoundModel:
    files = network_files(path, settings.cfg)
    stamps = {file: stamp(file) for file in files}
    model, names = with_labels(
        open_model(path.stem, files, settings.input_size, settings.family), settings.names
    )
    stamps = {file: stamps.get(file) or stamp(file) for file in (*model.files, names) if file}
    is_darknet = path.suffix.lower() in (".cfg", ".weights")
    # An ONNX file names the files of its weights by their paths from its own folder.
    places = [f.name if f in files else os.path.relpath(f, path.parent) for f in model.files]
    if odd := next((place for place in places if place != encodable(place)), None):
        raise ModelError(f"the name of {encodable(odd)} is not in UTF-8; rename the file")
    digests = [sha256_of(file) for file in model.files]
    version = Version(
        model.name,
        files=tuple(zip(places, digests, strict=True)),
        labels=model.labels,
        sha256=digests[1 if is_darknet else 0],
    )
    return FoundModel(version, model.files, stamps)


def upload(found: FoundModel, hub: HubCalls) -> None:
    for path, (_, digest) in zip(found.paths, found.version.files, strict=True):
        upload_file(path, digest, hub)
    for path, before in found.stamps.items():
        if stamp(path) != before:
            raise ModelError(f"{path} changed while it was read. Is it still being written?")


def upload_int8(path: Path, original: Version, hub: HubCalls) -> Version:
    """The version whose one file is `path`, the ONNX file that calibrating `original` gave."""
    digest = sha256_of(path)
    upload_file(path, digest, hub)
    return replace(original, files=((f"{original.name}.onnx", digest),), calibrated_from=original)


def upload_file(path: Path, digest: str, hub: HubCalls) -> None:
    with path.open("rb") as file:
        while piece := file.read(PIECE):
            hub.write(file.tell() - len(piece), piece)
    hub.keep(digest)


def download_file(hub: HubCalls, digest: str, path: Path) -> None:
    with path.open("wb") as file:
        while piece := hub.read(digest, file.tell()):
            file.write(piece)


@contextmanager
def downloaded(version: Version, hub: HubCalls, settings: Settings) -> Iterator[Model]:
    """The model, with files of its own that last as long as the `with` block."""
    with tempfile.TemporaryDirectory(dir=hub.scratch()) as folder:
        paths = [Path(folder, place) for place, _ in version.files]
        for path, (_, digest) in zip(paths, version.files, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            download_file(hub, digest, path)
        try:
            model = open_model(version.name, paths, settings.input_size, settings.family)
            yield replace(model, labels=version.labels)
        except ModelError as error:  # users know the file by its name, and not by this folder
            raise ModelError(str(error).replace(folder + os.sep, "")) from None
