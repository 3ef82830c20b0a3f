"""The `.engine` file: a zip of a manifest, a backend's own files and, from `build`, the graph.

Cached engines are the same file without the graph. Zip's checksums show any damage.
"""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx
from pydantic import BaseModel, ConfigDict

from ..errors import ModelError
from ..fallbacks import FallbackKind
from ..model import Model, Outputs
from ..options import GpuBackend, Plugins, Precision
from ..storage import replacing
from .onnx.file import load_onnx
from .zeros import ends_in_zeros, stalled_copy

FORMAT = 2  # format 1 is for TensorRT, and lacks `batches`, `outputs` and `setbacks`
MANIFEST, GRAPH = "manifest.json", "model.onnx"


class Recipe(BaseModel):
    """Everything that an engine depends on."""

    model_config = ConfigDict(frozen=True)

    model: str  # a digest of its files and input size
    precision: Precision
    plugins: Plugins
    batches: tuple[int, ...]
    source: str  # a digest of the plugins and of the code that writes the graph
    backend: GpuBackend = "tensorrt"
    tensorrt: str  # the version of the backend's compiler; the other is empty
    triton: str = ""
    capability: str
    gpu: str  # empty if built ahead of time

    def differences(self, old: "Recipe") -> list[str]:
        then, now = old.model_dump(), self.model_dump()
        digests = {"model": "the model's files changed", "source": "the plugin build changed"}
        changed = [key for key in now if now[key] != then[key]]
        if "backend" in changed:  # much else follows from that
            changed = ["backend"]
        return [digests.get(key, f"{key} was {then[key]} and is {now[key]}") for key in changed]


class Setback(BaseModel):
    """Why an engine is less than its recipe asks for. Each start reports it as a fallback."""

    kind: FallbackKind
    reason: str
    may_pass: bool

    @classmethod
    def smaller_batch(cls, built: Sequence[int], wanted: Sequence[int]) -> "Setback":
        reason = (
            f"the largest batch is {built[-1]} and not {wanted[-1]}, as the GPU was out of memory "
            "in the build"
        )
        return cls(kind="smaller_batch", reason=reason, may_pass=True)


class Manifest(BaseModel):
    format: int = FORMAT
    name: str
    recipe: Recipe
    precision: Precision  # differs from the recipe's after a step down
    plugins: tuple[str, ...]  # as TensorRT reports them
    error: float | None  # against the CPU; None until the engine has run
    batches: tuple[int, ...]  # fewer than the recipe's after a lack of GPU memory
    outputs: Outputs | None = None
    setbacks: tuple[Setback, ...] = ()

    @property
    def is_provisional(self) -> bool:
        """Another build may give a better engine."""
        return any(setback.may_pass for setback in self.setbacks)


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    # For TensorRT its plans (`8.plan`) and compiled kernels (`8.kernels`). For the fused backend
    # one program and its weights.
    members: Mapping[str, bytes]

    def up_to(self, largest_batch: int) -> "Bundle":
        batches = tuple(batch for batch in self.manifest.batches if batch <= largest_batch)
        dropped = {str(batch) for batch in self.manifest.batches if batch > largest_batch}
        members = {
            name: data for name, data in self.members.items() if Path(name).stem not in dropped
        }
        return Bundle(self.manifest.model_copy(update={"batches": batches}), members)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except ModelError:
            raise
        except Exception as error:  # zipfile has an error of another class for each kind of damage
            if ends_in_zeros(path):
                raise stalled_copy(path) from error
            raise ModelError(
                f"{path} is damaged, or `yoloserve build` did not write it. Build it again."
            ) from error


def read_manifest(path: Path) -> Manifest:
    with _opened(path) as archive:
        fields = json.loads(archive.read(MANIFEST))
        if fields["format"] > FORMAT:
            raise ModelError(f"{path} has format {fields['format']}; upgrade yoloserve to read it")
        if fields["format"] == 1:
            fields["batches"] = fields["recipe"]["batches"]
        return Manifest.model_validate(fields)


def read_bundle(path: Path) -> Bundle:
    """All but the graph."""
    manifest = read_manifest(path)
    with _opened(path) as archive:
        names = set(archive.namelist()) - {MANIFEST, GRAPH}
        if manifest.recipe.backend == "tensorrt":
            names |= {f"{batch}.plan" for batch in manifest.batches}  # a missing one is damage
        return Bundle(manifest, {name: archive.read(name) for name in sorted(names)})


def engine_file_of(model: Model) -> Path | None:
    return model.files[0] if model.files[0].suffix.lower() == ".engine" else None


def own_recipe(model: Model) -> Recipe | None:
    """What the model's `.engine` file was built with, if it came from one."""
    file = engine_file_of(model)
    return read_manifest(file).recipe if file else None


def write_bundle(path: Path, bundle: Bundle, graph: onnx.ModelProto | None = None) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        pack_bundle(file, bundle, graph)


def pack_bundle(file: BinaryIO, bundle: Bundle, graph: onnx.ModelProto | None = None) -> None:
    """With the model's `graph`, the file serves alone."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(MANIFEST, bundle.manifest.model_dump_json(indent=1))
        for name, data in bundle.members.items():
            archive.writestr(name, data)
        if graph is not None:
            archive.writestr(GRAPH, graph.SerializeToString())


def load_engine_file(path: Path) -> Model:
    def read(path: Path) -> onnx.ModelProto:
        with _opened(path) as archive:
            return onnx.load_from_string(archive.read(GRAPH))

    read_manifest(path)  # refuses a newer format
    return load_onnx(path, read)
