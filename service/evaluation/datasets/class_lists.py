"""Finds and reads the file that says what the class numbers in YOLO labels stand for."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from yoloserve.engines.loaders.folders import files_in
from yoloserve.engines.loaders.labels import names_file

from ...errors import RequestError
from .annotation import ClassList
from .remarks import BadLabel, first_fault, read_text

log = logging.getLogger(__name__)

YAML = (".yaml", ".yml")
# labelImg's and Label Studio's; Roboflow's two; CVAT's and Darknet's.
PLAIN = ("classes.txt", "_classes.txt", "_darknet.labels", "obj.names", "classes.names")
_NAMES = TypeAdapter[list[str] | dict[int, str]](list[str] | dict[int, str])


class _Category(BaseModel):
    id: int
    name: str


class _Notes(BaseModel):
    categories: list[_Category]


class ClassLists:
    """Each folder of label files takes the nearest list, unless one was `given` for all."""

    def __init__(self, given: Path | None) -> None:
        self._given = given and read_class_list(given)
        self._in_folder: dict[tuple[Path, bool], ClassList | None] = {}
        self._announced: set[Path] = set()
        self._none: ClassList | None = None

    def for_labels_in(self, folder: Path, levels_up: int) -> ClassList:
        if self._given:
            return self._given
        for place in (folder, *folder.parents[:levels_up]):
            key = (place, place == folder)
            if key not in self._in_folder:
                self._in_folder[key] = _list_in(place, holds_labels=place == folder)
            if found := self._in_folder[key]:
                if found.source not in self._announced:
                    log.info("the labels' classes are those of %s", found.source)
                    self._announced.add(found.source)
                return found
        self._none = self._none or ClassList(folder, "yolo")
        return self._none


def read_class_list(path: Path) -> ClassList:
    """A name on each line, a `.data` file, an Ultralytics YAML file or Label Studio's notes."""
    path = names_file(path)
    try:
        names: list[str] | dict[int, str]
        if path.suffix.lower() in YAML:
            names = _NAMES.validate_python(read_yaml(path).get("names"))
        elif path.suffix.lower() == ".json":
            notes = _Notes.model_validate_json(read_text(path))
            names = {category.id: category.name for category in notes.categories}
        else:
            names = [row.strip() for row in read_text(path).split("\n") if row.strip()]
    except BadLabel as error:
        raise RequestError(f"{path}: {error}") from None
    except ValidationError as error:
        raise RequestError(f"{path} has no list of class names: {first_fault(error)}") from None
    if not names:
        log.warning("%s is empty, so it is not used as the labels' class list", path)
    return ClassList(path, "yolo", dict(enumerate(names)) if isinstance(names, list) else names)


def read_yaml(path: Path) -> dict[str, Any]:
    """Every value stays text, so that a class called `no` or `007` keeps its name."""
    try:
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise BadLabel(f"it is not YAML: {' '.join(str(error).split())}") from None
    return settings if isinstance(settings, dict) else {}


def declares_keypoints(classes: ClassList) -> bool:
    return classes.source.suffix.lower() in YAML and "kpt_shape" in read_yaml(classes.source)


def _list_in(folder: Path, holds_labels: bool) -> ClassList | None:
    lists = [
        found for found in map(read_class_list, _files_in(folder, holds_labels)) if found.names
    ]
    if not lists:
        return None
    if len({frozenset(one.names.items()) for one in lists}) > 1:
        raise RequestError(
            f"{' and '.join(str(one.source) for one in lists)} list different classes. "
            "Give the one that the labels were made with as --label-names"
        )
    return lists[0]


def _files_in(folder: Path, holds_labels: bool) -> list[Path]:
    """Further up, a `.names` file of any other name is more likely some model's."""
    for path in files_in([folder], "notes.json"):
        with suppress(RequestError):  # it has the true numbers, where `classes.txt` has only rows
            return [read_class_list(path).source]
    files = [path for path in files_in([folder], *PLAIN) if path.name.lower() in PLAIN]
    settings = [path for path in files_in([folder], *YAML) if _has_names(path)]
    files += [path for path in settings if path.stem.lower() == "data"] or settings
    if not files and holds_labels:
        files = [path for path in files_in([folder], ".names") if not _is_a_models(path)]
    return files


def _has_names(path: Path) -> bool:
    """Even a YAML file that is broken, for `read_class_list` to say so."""
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        return any(line.lstrip("\"'").startswith("names") for line in file)
    return False


def _is_a_models(names: Path) -> bool:
    return any(names.with_suffix(suffix).exists() for suffix in (".cfg", ".onnx", ".engine"))
