"""From what a user calls a model to its files."""

import logging
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import ModelError
from ..model import Model
from . import downloads
from .darknet.loader import load_darknet
from .darknet.partners import cfgs_for, find_cfg, find_weights, weights_for
from .engine_file import load_engine_file
from .families.recognition import family_named
from .folders import counting_order, files_in
from .labels import are_numbers, find_names, moved_class, names_file, read_labels
from .onnx.file import load_onnx

log = logging.getLogger(__name__)

BUILT_IN = {"codes": Path(__file__).parent / "builtin" / "codes.cfg"}
MODEL_SUFFIXES = (".cfg", ".weights", ".engine", ".onnx")
PYTORCH_SUFFIXES = (".pt", ".pth")


def find_models(sources: Iterable[str | Path], cfg: Path | None = None) -> list[Path]:
    """One file for each model that the names, files and folders stand for. Its stem is its name."""
    return list(dict.fromkeys(path for source in sources for path in _find(str(source), cfg)))


def is_known(source: str) -> bool:
    """Whether it is a model's name, and not a path."""
    return source.lower() in (*BUILT_IN, *downloads.KNOWN)


def from_any_folder(source: str) -> str:
    """The same model for a process with another working directory. Links stay as they are."""
    path = os.path.expanduser(source)
    return str(Path(path).absolute()) if not is_known(source) and os.path.exists(path) else source


def _find(source: str, cfg: Path | None) -> list[Path]:
    path = Path(os.path.expanduser(source))
    if source.lower() in BUILT_IN:
        return [BUILT_IN[source.lower()]]
    if source.lower() in downloads.KNOWN:
        return [downloads.fetch(source.lower())]
    if path.is_dir():
        return _models_in(path.absolute(), cfg)
    if not path.is_file():
        names = ", ".join([*downloads.KNOWN, *BUILT_IN])
        raise ModelError(f"there is no file {path}, and the known models are {names}")
    if path.suffix.lower() in PYTORCH_SUFFIXES:
        raise _needs_export(path)
    if path.suffix.lower() not in MODEL_SUFFIXES:
        raise ModelError(f"{path} is not a .cfg, .weights, .onnx or .engine file")
    return [path.absolute()]


def _needs_export(checkpoint: Path) -> ModelError:
    name = shlex.quote(str(checkpoint))
    return ModelError(
        f"{checkpoint} is a PyTorch checkpoint, and yoloserve does not run PyTorch. Export it with "
        f"`yolo export model={name} format=onnx`, and give the .onnx file. In YOLOv5's repository "
        f"that is `python export.py --weights {name} --include onnx`."
    )


def _models_in(folder: Path, given_cfg: Path | None) -> list[Path]:
    """A cfg with one weights file is a model. Of several checkpoints, each is one."""
    cfgs, loose = [], files_in([folder], ".weights")
    for cfg in files_in([folder], ".cfg"):
        partners = weights_for(cfg, folder)
        is_for_onnx = cfg.stem in {file.stem for file in files_in([folder], ".onnx")}
        if len(partners) == 1 or not (partners or given_cfg or is_for_onnx):
            cfgs.append(cfg)
            loose = [file for file in loose if file not in partners]
    usable = [file for file in loose if given_cfg or cfgs_for(file)]
    # What was exported or built from a model is the same model. Of one name, the last wins.
    files = [*files_in([folder], ".onnx"), *files_in([folder], ".engine"), *usable, *cfgs]
    found = {file.stem: file for file in files}
    if not found and not loose:
        for checkpoint in files_in([folder], *PYTORCH_SUFFIXES):
            raise _needs_export(checkpoint)
        raise ModelError(f"the folder {folder} holds no .cfg, .weights, .onnx or .engine file")
    if not found:
        return loose  # loading them says what they lack
    for file in loose:
        if file.stem not in found:
            log.warning("leaving out %s, as no cfg has its name. Give one with --cfg", file)
    return sorted(found.values(), key=counting_order)


def load_models(
    sources: Iterable[str | Path],
    names: Path | None = None,
    size: tuple[int, int] | None = None,
    cfg: Path | None = None,
    family: str | None = None,
) -> list[Model]:
    files = find_models(sources, cfg)
    require_unique_names(files)
    return [_load(path, names, size, cfg, family) for path in files]


def require_unique_names(files: Sequence[Path]) -> None:
    for name, count in Counter(file.stem for file in files).items():
        if count > 1:
            raise ModelError(f"{count} models are called {name}; rename their files")


def load_model(
    source: str | Path,
    names: Path | None = None,
    size: tuple[int, int] | None = None,
    cfg: Path | None = None,
    family: str | None = None,
) -> Model:
    first, *others = find_models([source], cfg)
    if others:
        raise ModelError(f"{source} holds {len(others) + 1} models; name the file of one")
    return _load(first, names, size, cfg, family)


def _load(
    path: Path,
    names: Path | None,
    size: tuple[int, int] | None,
    cfg: Path | None,
    family: str | None,
) -> Model:
    model = open_model(path.stem, network_files(path, cfg), size, family)
    if model.family != "darknet":
        log.info("%s: recognised as %s", model.name, _summary(model))
    model, names = with_labels(model, names)
    chosen = [*model.files, *([names] if names else [])]
    if len({file.with_suffix("").absolute() for file in chosen}) > 1:  # else it goes without saying
        log.info("%s: using %s", model.name, ", ".join(map(str, chosen)))
    return model


def _summary(model: Model) -> str:
    facts = [model.family, f"{model.width}x{model.height}", f"{len(model.labels)} classes"]
    own = model.suppression
    if own.iou == 1:
        facts.append("its own choice of boxes, so iou does not apply")
    elif own.iou is not None:
        facts.append(f"its own NMS, at iou {own.iou:.3g} and confidence {own.confidence:.3g}")
    if own.most:
        facts.append(f"at most {own.most} boxes")
    if model.quantised:
        facts.append("quantised by another tool, which only the CPU runs as such")
    if model.fixed_batch:
        facts.append(f"a fixed batch of {model.fixed_batch}")
    return ", ".join(facts)


def network_files(path: Path, cfg: Path | None) -> tuple[Path, ...]:
    """A cfg and its weights; an engine file; or an ONNX file, with the cfg that it may need."""
    if path.suffix.lower() == ".cfg":
        return path, find_weights(path)
    if path.suffix.lower() == ".engine":
        return (path,)
    if cfg and not cfg.is_file():
        raise ModelError(f"there is no file {cfg}, which --cfg names")
    if cfg and cfg.suffix.lower() in (".weights", ".engine", ".onnx"):
        raise ModelError(f"--cfg is {cfg}; it takes a Darknet .cfg file")
    if path.suffix.lower() == ".onnx":
        beside = [file for file in files_in([path.parent], ".cfg") if file.stem == path.stem]
        return path, *([cfg.absolute()] if cfg else beside[:1])
    return cfg.absolute() if cfg else find_cfg(path), path


def open_model(
    name: str, files: Sequence[Path], size: tuple[int, int] | None, family: str | None = None
) -> Model:
    """The model in `network_files`, or in its own `files`. It looks at no other file."""
    path, wanted = files[0], family_named(family) if family else None
    if path.suffix.lower() not in (".onnx", ".engine"):
        return replace(load_darknet(path, files[1], size), name=name)
    if path.suffix.lower() == ".engine":
        model = load_engine_file(path)
    else:
        model = load_onnx(path, size=size, partners=files[1:], family=wanted)
    if size not in (None, (model.width, model.height)):
        raise ModelError(
            f"{path} is fixed at {model.width}x{model.height}; --size needs a cfg, or an ONNX file "
            "that was exported with a dynamic size"
        )
    return model


def with_labels(model: Model, names: Path | None) -> tuple[Model, Path | None]:
    """The model with its labels, and the names file that they came from."""
    given = (names,) if names else ()
    if names:
        names = names_file(names)
    elif are_numbers(model.labels):
        names = find_names(model)
    if names:
        labels = read_labels(names, len(model.labels))
        if (moved := moved_class(model.labels, labels)) is not None:
            log.warning(
                "%s: %s has the model's own labels in another order, so what it learnt as %r is "
                "reported as %r. --names renames classes by their numbers",
                *(model.name, names, model.labels[moved], labels[moved]),
            )
        model = replace(model, labels=labels, label_files=(*given, names))
    return model, names
