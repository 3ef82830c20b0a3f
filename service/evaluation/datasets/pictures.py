"""The pictures that `--images` stands for, and which of them a name in the labels means."""

import logging
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath

from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.darknet.data import read_data
from yoloserve.engines.loaders.folders import files_in, locate

from ...errors import BadOption
from ...imaging.folders import SUFFIXES, images_in
from .class_lists import YAML, read_yaml
from .remarks import BadLabel, Remarks, read_rows

log = logging.getLogger(__name__)

EXACT = math.inf  # how well a picture fits that is just where the labels say
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio puts it before a file's name


@dataclass
class Pictures:
    files: list[Path]  # absolute; those of a list may be missing
    root: Path  # they are all below it
    is_listed: bool = False  # others in the same folders were left out on purpose
    class_list: Path | None = None


def find_pictures(source: Path, remarks: Remarks) -> Pictures:
    """A folder, a Darknet list or `.data` file, or an Ultralytics YAML file."""
    if source.is_dir():
        folder = Path(os.path.abspath(source))
        return Pictures(images_in(folder), folder)
    try:
        if source.suffix.lower() == ".data":
            data = read_data(source)
            return _listed([data.require("valid")], data.find("names"), remarks)
        if source.suffix.lower() in YAML:
            return _listed(_validation_set(source), source, remarks)
        if source.suffix.lower() in SUFFIXES | {".json", ".xml", ".csv"}:
            raise BadLabel("it is not a folder or a list of pictures. Labels go to --annotations")
        return _listed([source], _names_for_list(source), remarks)
    except BadLabel as error:
        raise BadOption(f"--images {source}: {error}") from None


def _listed(sources: list[Path], class_list: Path | None, remarks: Remarks) -> Pictures:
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
    return Pictures(list(files), Path(os.path.commonpath(folders)), is_listed, class_list)


def _read_list(path: Path) -> Iterable[Path]:
    """A path on each line. The first that is found in a folder settles where that folder is."""
    rows = [row.strip("\"'").replace("\\", "/") for _, row in read_rows(path)]
    above = Path(os.path.abspath(path)).parents
    if len(above) > 2 and above[1].name == "ImageSets":  # Pascal VOC lists bare stems
        stems = {file.stem: file for file in images_in(above[2] / "JPEGImages")}
        rows = [str(stems.get(PurePosixPath(row).name, row)) for row in rows]
    folders: dict[str, Path] = {}
    for row in rows:
        written, _, name = row.rpartition("/")
        if written in folders:
            yield folders[written] / name
        elif found := locate(row, path):
            folders[written] = found.parent
            if len(folders) == 1:
                log.info("%s: %s is %s", path, row, found)
            yield found
        else:
            yield Path(os.path.abspath(path.parent / row))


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
    given = settings.get("val") or settings.get("Validation")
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
        self._files = set(pictures.files)
        self._indices: dict[int, dict[str, list[Path]]] = {}

    def find(self, written: str) -> tuple[Path, float] | None:
        """The picture, and how well it fits: the more folders of the path agree, the better."""
        name = PurePosixPath(written.replace("\\", "/"))
        direct = Path(os.path.abspath(self._pictures.root / name))
        if direct in self._files or (not self._pictures.is_listed and os.path.isfile(direct)):
            return direct, EXACT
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


def without_upload_prefix(name: str) -> str:
    return UPLOAD_PREFIX.sub("", name.casefold())


def _folded(name: str) -> str:
    """macOS stores a letter and its accent apart."""
    return unicodedata.normalize("NFC", name).casefold()


def _stem(name: str) -> str:
    stem, suffix = os.path.splitext(_folded(name))
    return stem if suffix in SUFFIXES else _folded(name)


_SPELLINGS: list[Callable[[str], str]] = [str, _folded, _stem, without_upload_prefix]


def _common_folders(file: Path, name: PurePosixPath) -> int:
    pairs = zip(file.parts[-2::-1], name.parts[-2::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0].casefold() == pair[1].casefold(), pairs)))
