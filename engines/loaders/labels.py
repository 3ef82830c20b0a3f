"""A model's labels: reading a names file, and telling which of those nearby is the model's."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import ModelError
from ..model import Model
from .darknet.data import DataFile, read_data
from .darknet.partners import weights_for
from .folders import darknet_folder, files_in, project_places, usual_places
from .text import read_lines

log = logging.getLogger(__name__)

STOCK = {"coco", "voc", "openimages", "9k"}  # the names files that come with Darknet


def names_file(path: Path) -> Path:
    """`--names` is a names file, or a `.data` file that gives one."""
    return read_data(path).require("names") if path.suffix.lower() == ".data" else path


def read_labels(path: Path, classes: int) -> tuple[str, ...]:
    labels = tuple(read_lines(path, "a names file, with one label a line"))
    if len(labels) != classes:
        raise ModelError(
            f"{path} has {len(labels)} labels (empty rows do not count), but the model has "
            f"{classes} classes. Is it another model's file? Name the right one with --names."
        )
    return labels


def are_numbers(labels: Sequence[str]) -> bool:
    """As they are for a model that has no names file."""
    return list(labels) == [str(index) for index in range(len(labels))]


def moved_class(labels: Sequence[str], others: Sequence[str]) -> int | None:
    """The first of `labels` that `others` has too, but under another number."""
    if are_numbers(labels) or are_numbers(others):
        return None
    numbered = {(number, label.casefold()) for number, label in enumerate(others)}
    known = {label for _, label in numbered}
    own = enumerate(label.casefold() for label in labels)
    return next((n for n, label in own if label in known and (n, label) not in numbered), None)


def shown_classes(labels: tuple[str, ...]) -> tuple[int, ...] | None:
    """The classes that Darknet reports, or None if that is all of them."""
    shown = tuple(i for i, label in enumerate(labels) if not label.startswith("dont_show"))
    return None if len(shown) == len(labels) else shown


@dataclass(frozen=True)
class Candidate:
    """A names file or a `.data` file that lies near a model."""

    path: Path
    labels: tuple[str, ...] | None  # None if they cannot be read, or are too many or too few
    trained_it: bool  # it is the `.data` file of the model's training run


def find_names(model: Model) -> Path | None:
    """The model's names file. If there is none, or several could be, it warns and gives None."""
    stems = [model.name.lower(), model.files[0].stem.lower()]
    beside = files_in([file.parent for file in reversed(model.files)], ".names")
    for stem in stems:
        if own := [file for file in beside if file.stem.lower() == stem]:
            return own[0]

    nearby = list(_candidates(model))
    fitting = [one for one in nearby if one.labels]
    # A file that is plainly meant for this model stays in even if it is wrong, so that the user
    # hears what is wrong with it, and does not get the labels of Darknet's own models.
    sole = beside[0] if len(beside) == 1 and not fitting else None
    if sole and sole.stem.lower() in STOCK and sole.parent != model.files[-1].parent:
        sole = None  # Darknet keeps `coco.names` beside everyone's cfg
    meant = [one for one in nearby if one.trained_it or one.path == sole]
    likeliest = _likeliest(list(dict.fromkeys(fitting + meant)), model, stems)
    if not likeliest:
        count = f"{len(model.labels)} labels" if len(model.labels) > 1 else "one label"
        cause = f"no names file with {count} was found. Give one with --names"
    elif len({one.labels for one in likeliest}) > 1:
        listed = ", ".join(str(one.path) for one in likeliest)
        cause = f"they could come from {listed}. Choose one with --names"
    else:
        try:
            return names_file(likeliest[0].path)
        except ModelError as error:
            cause = f"{error} Give the names file with --names"
    log.warning("%s: the labels are class numbers, as %s", model.name, cause)
    return None


def _likeliest(candidates: list[Candidate], model: Model, stems: list[str]) -> list[Candidate]:
    """Each clue, strongest first, narrows the choice, unless it would leave nothing."""
    is_checkpoint = model.name.lower() != model.files[0].stem.lower()
    clues: list[Callable[[Candidate], bool]] = [
        lambda one: one.path.stem.lower() in stems,
        lambda one: one.path.parent == model.files[-1].parent,
        lambda one: is_checkpoint and one.path.stem.lower() not in STOCK,
        lambda one: one.trained_it,
        lambda one: one.path.suffix.lower() == ".data",
    ]
    for clue in clues:
        candidates = list(filter(clue, candidates)) or candidates
    return candidates


def _candidates(model: Model) -> Iterator[Candidate]:
    places = [file.parent for file in model.files]
    for folder in dict.fromkeys(map(darknet_folder, model.files)):
        places += usual_places(folder)
    # `cars.names` goes with `cars.cfg`. It may suit `cars-small.cfg` too, but not `birds.cfg`.
    models = {file.stem.lower() for file in files_in(places, ".cfg", ".onnx", ".engine")}
    others = {stem for stem in models - STOCK if not model.name.lower().startswith(stem)}
    for path in files_in([*places, *project_places(model.files[-1])], ".data", ".names"):
        labels, trained_it = None, False
        with suppress(ModelError):  # other programs call their files .data too
            trained_it = path.suffix.lower() == ".data" and _trained(read_data(path), model)
            labels = read_labels(names_file(path), len(model.labels))
        is_anothers = path.stem.lower() in others - {model.files[0].stem.lower()}
        if trained_it or (path.parent in places and not is_anothers):
            yield Candidate(path, labels, trained_it)


def _trained(data: DataFile, model: Model) -> bool:
    """Whether its run has the model's classes, and saved the model or others from the same cfg."""
    backup, is_stock = data.find("backup"), data.path.stem.lower() in STOCK
    if is_stock or not backup or data.values.get("classes") != str(len(model.labels)):
        return False
    return backup.samefile(model.files[-1].parent) or bool(weights_for(model.files[0], backup))
