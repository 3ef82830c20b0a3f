"""The pictures that `--images` stands for, and which of them a name in the labels means."""

import logging
import math
import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.darknet.data import read_data
from yoloserve.engines.loaders.folders import files_in, locate, possible_places

from ...errors import BadOption
from ...imaging.folders import SUFFIXES, images_in
from .class_lists import YAML, read_yaml
from .remarks import BadLabel, Remarks, read_rows

log = logging.getLogger(__name__)

EXACT = math.inf  # how well a picture fits that is just where the labels say
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio puts it before a file's name


@dataclass
class Pictures:
    source: Path  # as `--images` has it
    remarks: Remarks  # those about the labels will join these
    files: list[Path]  # absolute; those of a list may be missing
    root: Path  # they are all below it
    is_listed: bool = False  # others in the same folders were left out on purpose
    class_list: Path | None = None
    lists: Sequence[Path] = ()  # the files and folders that the pictures were taken from


def find_pictures(source: Path) -> Pictures:
    """A folder, a Darknet list or `.data` file, or an Ultralytics YAML file."""
    if source.is_dir():
        folder = Path(os.path.abspath(source))
        return Pictures(source, Remarks(), images_in(folder), folder)
    try:
        if source.suffix.lower() == ".data":
            data = read_data(source)
            listed = data.require(_split_to_score(data.values, ["valid"], source))
            return _listed(source, [listed], data.find("names"))
        if source.suffix.lower() in YAML:
            return _listed(source, _validation_set(source), source)
        if source.suffix.lower() in SUFFIXES | {".json", ".xml", ".csv"}:
            raise BadLabel("it is not a folder or a list of pictures. Labels go to --annotations")
        return _listed(source, [source], _names_for_list(source))
    except BadLabel as error:
        raise BadOption(f"--images {source}: {error}") from None


def _listed(given: Path, sources: list[Path], class_list: Path | None) -> Pictures:
    remarks = Remarks()
    files: dict[Path, None] = {}
    for source in sources:
        for file in images_in(source) if source.is_dir() else _read_list(source):
            if file in files:
                remarks.warn("pictures that are listed again count once", file)
            files[file] = None
    if not files:
        raise BadLabel("it lists no pictures")
    folders = {file.parent for file in files if file.is_file()} or {next(iter(files)).parent}
    is_listed = not all(source.is_dir() for source in sources)
    root = Path(os.path.commonpath(folders))
    return Pictures(given, remarks, list(files), root, is_listed, class_list, sources)


def _read_list(path: Path) -> list[Path]:
    """A path on each line."""
    rows = [row.strip("\"'").replace("\\", "/") for _, row in read_rows(path)]
    above = Path(os.path.abspath(path)).parents
    if len(above) > 2 and above[1].name == "ImageSets":  # Pascal VOC lists bare stems
        stems = {file.stem: file for file in images_in(above[2] / "JPEGImages")}
        rows = [str(stems.get(PurePosixPath(row).name, row)) for row in rows]
    by_folder: dict[str, list[str]] = {}
    for row in rows:
        by_folder.setdefault(os.path.dirname(row), []).append(row)
    folders = {written: _folder_of(some, path) for written, some in by_folder.items()}
    files = [folders[os.path.dirname(row)] / os.path.basename(row) for row in rows]
    if files:
        log.info("%s: %s is %s", path, rows[0], files[0])
    return files


def _folder_of(rows: list[str], path: Path) -> Path:
    """Of the folders that these rows may mean, the one that has the most of their pictures.

    They are not sought one by one, as a missing picture may have a namesake in another folder.
    """
    folders = [place.parent for place in possible_places(rows[0], path)]
    counts = {}
    for folder in filter(os.path.isdir, folders):
        counts[folder] = sum(os.path.exists(folder / os.path.basename(row)) for row in rows)
        if counts[folder] == len(rows):
            break
    return max(folders, key=lambda folder: counts.get(folder, 0))


def _split_to_score(settings: Mapping[str, object], keys: list[str], path: Path) -> str:
    """The key of the validation set. CVAT calls a task with no subset `train`, and has no other."""
    key = next(filter(settings.get, [*keys, "train", "Train"]), keys[0])
    if key not in keys:
        log.warning("%s has no `%s`, so its training set is scored", path, keys[0])
    return key


def _names_for_list(path: Path) -> Path | None:
    """Those of the `.data` file beside the list that trains or validates on it."""
    found = set()
    for file in files_in([path.parent], ".data"):
        with suppress(ModelError):  # other programs call their files .data too
            data = read_data(file)
            if any(one and one.samefile(path) for one in map(data.find, ("valid", "train"))):
                found.add(data.find("names"))
    return found.pop() if len(found) == 1 else None


def _validation_set(path: Path) -> list[Path]:
    settings = read_yaml(path)
    given = settings.get(_split_to_score(settings, ["val", "Validation"], path))
    if not given:
        raise BadLabel("it has no `val`. Give --images the folder of the pictures")
    sources = []
    for written in given if isinstance(given, list) else [given]:
        # Roboflow writes `../valid/images` for a folder that lies beside the file.
        tries = [os.path.join(str(settings.get("path") or ""), str(written)), str(written)]
        beside = [path.parent / one.removeprefix("../") for one in tries]
        places = (*filter(Path.exists, beside), *(locate(one, path) for one in tries))
        if not (found := next(filter(None, places), None)):
            raise BadLabel(f"its `val` is {written}, which is not there")
        sources.append(Path(os.path.abspath(found)))
    return sources


class PictureIndex:
    """Finds a picture by the name that it had on the machine where it was labelled."""

    def __init__(self, pictures: Pictures) -> None:
        self._pictures = pictures
        self._files = {os.path.normcase(file): file for file in pictures.files}
        self._indices: dict[int, dict[str, list[Path]]] = {}

    def find(self, written: str) -> tuple[Path, float] | None:
        """The picture, and how well it fits: the more folders of the path agree, the better."""
        posix = written.replace("\\", "/")
        direct = os.path.abspath(os.path.join(self._pictures.root, posix))
        if file := self._files.get(os.path.normcase(direct)):
            return file, EXACT
        if not self._pictures.is_listed and os.path.isfile(direct):
            return Path(direct), EXACT
        name = PurePosixPath(posix)
        for looseness, spelling in enumerate(_SPELLINGS):
            if files := self._index(looseness).get(spelling(name.name)):
                fits = {file: _common_folders(file, name) for file in files}
                most = max(fits.values())
                best, *others = (file for file in files if fits[file] == most)
                if others:
                    raise BadLabel(
                        f"{written} could be {best} or {others[0]}. Give --images the folder that "
                        "the names count from"
                    )
                return best, most - looseness / len(_SPELLINGS)
        return None

    def _index(self, looseness: int) -> dict[str, list[Path]]:
        if looseness not in self._indices:
            index = self._indices[looseness] = {}
            for file in self._pictures.files:
                index.setdefault(_SPELLINGS[looseness](file.name), []).append(file)
        return self._indices[looseness]


def as_uploaded(name: str) -> str:
    """The same for `my dog (1)` and Label Studio's `0f6142fb-my_dog_1` or `my%20dog%20(1)`."""
    name = UPLOAD_PREFIX.sub("", _folded(unquote(name.rpartition("?d=")[2])))
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _folded(name: str) -> str:
    """macOS stores a letter and its accent apart."""
    return unicodedata.normalize("NFC", name).casefold()


def _stem(name: str) -> str:
    stem, suffix = os.path.splitext(_folded(name))
    return stem if suffix in SUFFIXES else _folded(name)


_SPELLINGS: list[Callable[[str], str]] = [str, _folded, _stem, as_uploaded]


def _common_folders(file: Path, name: PurePosixPath) -> int:
    pairs = zip(file.parts[-2::-1], name.parts[-2::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0].casefold() == pair[1].casefold(), pairs)))
