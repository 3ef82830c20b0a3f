"""From what a user calls a model to its files."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..errors import ModelError
from ..model import Model
from . import downloads
from .darknet.loader import load_darknet
from .engine_file import load_engine_file
from .labels import read_labels
from .onnx.file import load_onnx

BUILT_IN = {"codes": Path(__file__).parent / "builtin" / "codes.cfg"}
MODEL_SUFFIXES = (".cfg", ".engine", ".onnx")  # in order of preference


def find_models(sources: Iterable[str | Path]) -> list[Path]:
    """One file for each model that the names, files and folders stand for."""
    return [path for source in sources for path in _find(str(source))]


def _find(source: str) -> list[Path]:
    path = Path(os.path.expanduser(source))
    if source.lower() in BUILT_IN:
        return [BUILT_IN[source.lower()]]
    if source.lower() in downloads.KNOWN:
        return [downloads.fetch(source.lower())]
    if path.is_dir():
        # A cfg and what was exported or built from it are one model.
        found: dict[str, Path] = {}
        for suffix in reversed(MODEL_SUFFIXES):  # the preferred one comes last, and wins
            found |= {file.stem: file for file in _files(path, suffix)}
        if not found:
            raise ModelError(f"the folder {path} holds no .cfg, .onnx or .engine file")
        return [found[stem].absolute() for stem in sorted(found)]
    if not path.is_file():
        names = ", ".join([*downloads.KNOWN, *BUILT_IN])
        raise ModelError(f"there is no file {path}, and the known models are {names}")
    if path.suffix.lower() not in (*MODEL_SUFFIXES, ".weights"):
        raise ModelError(f"{path} is not a .cfg, .weights, .onnx or .engine file")
    return [path.absolute()]


def load_models(
    sources: Iterable[str | Path],
    names: Path | None = None,
    size: tuple[int, int] | None = None,
    cfg: Path | None = None,
) -> list[Model]:
    models = [_load(path, names, size, cfg) for path in dict.fromkeys(find_models(sources))]
    for name, count in Counter(model.name for model in models).items():
        if count > 1:
            raise ModelError(f"{count} models are called {name}; rename their files")
    return models


def load_model(
    source: str | Path,
    names: Path | None = None,
    size: tuple[int, int] | None = None,
    cfg: Path | None = None,
) -> Model:
    first, *others = find_models([source])
    if others:
        raise ModelError(f"{source} holds {len(others) + 1} models; name the file of one")
    return _load(first, names, size, cfg)


def _load(path: Path, names: Path | None, size: tuple[int, int] | None, cfg: Path | None) -> Model:
    suffix = path.suffix.lower()
    if suffix == ".cfg":
        model = load_darknet(path, _partner(path, ".weights"), size)
    elif suffix == ".weights":
        model = replace(load_darknet(cfg or _partner(path, ".cfg"), path, size), name=path.stem)
    else:
        model = load_onnx(path) if suffix == ".onnx" else load_engine_file(path)
        if size not in (None, (model.width, model.height)):
            raise ModelError(f"{path} is fixed at {model.width}x{model.height}; --size needs a cfg")
    has_only_numbers = model.labels == tuple(map(str, range(len(model.labels))))
    if names is None and has_only_numbers:
        names = _names_beside(path, model)
    return replace(model, labels=read_labels(names, len(model.labels))) if names else model


def _names_beside(path: Path, model: Model) -> Path | None:
    """The names file with the model's stem, or else the folder's only one."""
    beside = _files(path.parent, ".names")
    stems = {path.stem.lower(), model.files[0].stem.lower()}
    for file in beside:
        if file.stem.lower() in stems:
            return file
    return beside[0] if len(beside) == 1 else None


def _files(folder: Path, suffix: str) -> list[Path]:
    found = (path for path in folder.iterdir() if path.suffix.lower() == suffix)
    return sorted(path for path in found if path.is_file() and not path.name.startswith("."))


def _partner(path: Path, suffix: str) -> Path:
    """The file of the same stem. Training saves `x.cfg`'s weights as `x_best.weights` and so on."""
    beside = _files(path.parent, suffix)
    exact = [file for file in beside if file.stem == path.stem]
    in_any_case = [file for file in beside if file.stem.lower() == path.stem.lower()]
    if suffix == ".weights":
        trained = [file for file in beside if _was_trained_from(weights=file, cfg=path)]
    else:
        trained = [file for file in beside if _was_trained_from(weights=path, cfg=file)]
    found = exact or in_any_case or trained
    if len(found) > 1:
        listed = ", ".join(file.name for file in found)
        raise ModelError(f"{path} could go with {listed}; name the .weights file that you want")
    if not found:
        raise ModelError(f"{path} needs {path.stem}{suffix} beside it, and there is none")
    return found[0]


def _was_trained_from(weights: Path, cfg: Path) -> bool:
    return weights.stem.lower().rpartition("_")[0] == cfg.stem.lower()
