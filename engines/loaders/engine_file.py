"""The `.engine` file: a zip of a manifest, a plan for each batch size and, from `build`, the graph.

Cached engines are the same file without the graph. Zip's checksums show any damage.
"""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import onnx
from pydantic import BaseModel, ConfigDict

from ..errors import ModelError
from ..model import Model
from ..options import Plugins, Precision
from ..storage import replacing
from .onnx.file import load_onnx

FORMAT = 1
MANIFEST, GRAPH = "manifest.json", "model.onnx"


class Recipe(BaseModel):
    """Everything that an engine depends on."""

    model_config = ConfigDict(frozen=True)

    model: str  # a digest of its files and input size
    precision: Precision
    plugins: Plugins
    batches: tuple[int, ...]
    source: str  # a digest of the plugins and of the code that writes the graph
    tensorrt: str
    capability: str
    gpu: str  # empty if built ahead of time

    def differences(self, old: "Recipe") -> list[str]:
        then, now = old.model_dump(), self.model_dump()
        digests = {"model": "the model's files changed", "source": "the plugin build changed"}
        changed = (key for key in now if now[key] != then[key])
        return [digests.get(key, f"{key} was {then[key]} and is {now[key]}") for key in changed]


class Manifest(BaseModel):
    format: int = FORMAT
    name: str
    recipe: Recipe
    precision: Precision  # differs from the recipe's after a failed comparison
    plugins: tuple[str, ...]  # as TensorRT reports them
    error: float | None  # against the CPU; None until the engine has run


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except ModelError:
            raise
        except Exception as error:  # zipfile has an error of another class for each kind of damage
            raise ModelError(
                f"{path} is damaged, or `yoloserve build` did not write it. Build it again."
            ) from error


def read_manifest(path: Path) -> Manifest:
    class Version(BaseModel):
        format: int

    with _opened(path) as archive:
        text = archive.read(MANIFEST)
        if (version := Version.model_validate_json(text).format) > FORMAT:
            raise ModelError(f"{path} has format {version}; upgrade yoloserve to read it")
        return Manifest.model_validate_json(text)


def read_members(path: Path) -> dict[str, bytes]:
    """The plans (`8.plan`) and TensorRT-RTX's compiled kernels (`8.kernels`)."""
    plans = [f"{batch}.plan" for batch in read_manifest(path).recipe.batches]
    with _opened(path) as archive:
        kernels = [name for name in archive.namelist() if name.endswith(".kernels")]
        return {name: archive.read(name) for name in plans + kernels}


def write_bundle(path: Path, manifest: Manifest, members: Mapping[str, bytes]) -> None:
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=1))
        for name, data in members.items():
            archive.writestr(name, data)


def load_bundle(path: Path) -> Model:
    def read(path: Path) -> onnx.ModelProto:
        with _opened(path) as archive:
            return onnx.load_from_string(archive.read(GRAPH))

    read_manifest(path)
    return load_onnx(path, read)
