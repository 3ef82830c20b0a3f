"""Labels in a file for each picture: finding that file wherever tools put it, and reading it.

The label files' paths are strings, as making a `Path` of each takes longer than all the rest.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from .annotation import Annotation, ClassList, unpack
from .class_lists import ClassLists, declares_keypoints
from .createml import is_createml, read_createml
from .exports import read_json
from .pictures import Pictures, as_uploaded
from .remarks import BadLabel, Remarks
from .voc import read_voc
from .yolo import YoloReader, read_plain

FORMATS = (".txt", ".xml", ".json")  # a picture takes the first that it has
PICTURE_FOLDERS = ("images", "jpegimages")
LABEL_FOLDERS = ("labels", "Labels", "annotations", "Annotations")
# How a file with objects starts, in each format. Lists, notes and empty files do not.
HOLDS_OBJECTS = re.compile(rb'\A\W*(\d[-+.eE\d]*[\s,;]+-?){4}|<annotation[ >]|"coordinates"')
RENAMED = "/"  # starts the key of a file that has its picture's name only `as_uploaded`
LEVELS_UP = 2  # as from `labels/val` to the dataset's folder, where its class list is

# As the built-in `map`, though the function may run in other processes.
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class LabelFiles:
    def __init__(
        self,
        pictures: Pictures,
        folder: Path | None,
        class_lists: ClassLists,
        model_classes: int,
        remarks: Remarks,
    ) -> None:
        """With a `folder`, the label files are sought there and nowhere else."""
        self._pictures = pictures
        self._folder = folder and Path(os.path.abspath(folder))
        self._class_lists = class_lists
        self._remarks = remarks
        self._model_classes = model_classes
        self._yolo = YoloReader(model_classes, remarks)
        self._named_classes = ClassList(self._folder or pictures.root, "none")
        self._stems = Counter(file.stem.casefold() for file in pictures.files)
        self._has_renamed = False  # among the files listed so far
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._owners: dict[str, str] = {}  # of each label file that was found: its picture's name
        self._places = cache(self._find_places)
        self._classes = cache(self._find_classes)
        self._has_keypoints = cache(declares_keypoints)

    def read(self, spread: Map) -> dict[Path, Annotation]:
        """The pictures that have a label file."""
        found = [(one, files) for one in self._pictures.files if (files := self._files_of(one))]
        tries = (self._as_yolo(picture, files[0]) for picture, files in found)
        plain = spread(partial(read_plain, self._model_classes), tries)
        labelled = {}
        for (picture, files), objects in zip(found, plain, strict=True):
            if annotation := self._read_first(picture, files, objects):
                labelled[picture] = annotation
        self._yolo.check_score_column()
        self._yolo.check_polygons()
        if labelled and not self._pictures.is_listed:
            for file in self._orphans():
                self._remarks.warn("label files that belong to no picture are left out", file)
        return labelled

    @property
    def found(self) -> list[str]:
        """The label files that `read` came upon."""
        return list(self._owners)

    @cached_property
    def _uploads(self) -> Counter[str]:
        return Counter(as_uploaded(file.stem) for file in self._pictures.files)

    def _read_first(
        self, picture: Path, files: list[str], plain: bytes | None
    ) -> Annotation | None:
        """`plain` is what `read_plain` has made of the first."""
        file, *others = files
        name, stem = picture.name, picture.stem
        for one in files:
            if (owner := self._owners.setdefault(one, name)) != name:
                self._remarks.warn("pictures share a label file", f"{owner} and {picture}")
        if not file.rpartition(os.sep)[2].casefold().startswith(stem.casefold() + "."):
            self._remarks.warn(
                "label files were found by the names that Label Studio gives to uploads",
                f"{file} for {picture}",
            )
        with self._remarks.reading(file):
            for other in others:
                if _format_of(other) != _format_of(file):
                    self._remarks.warn("a picture's labels in a second format are not read", other)
                elif Path(other).read_bytes().split() != Path(file).read_bytes().split():
                    raise BadLabel(
                        f"{other} has other labels for the same picture. Remove one, or give "
                        "--annotations the right folder"
                    )
            if plain is not None:
                classes, _ = self._classes(_folder_of(picture), _folder_of(file))
                return Annotation(stem, classes, unpack(plain), in_fractions=True)
            if annotation := self._read(picture, Path(file)):
                return annotation
            self._remarks.warn("files in no known label format are not read", file)
        return None

    def _as_yolo(self, picture: Path, file: str) -> tuple[str, ClassList, bool] | None:
        if _format_of(file) == 0:
            with suppress(BadLabel, OSError):  # `_read` will meet it too, and report it
                return file, *self._classes(_folder_of(picture), _folder_of(file))
        return None

    def _find_classes(self, pictures: str, labels: str) -> tuple[ClassList, bool]:
        """Those of the YOLO files in one folder, and whether they have keypoints."""
        levels_up = len(self._below_root(Path(pictures)).parts) + LEVELS_UP
        classes = self._class_lists.for_labels_in(Path(labels), levels_up)
        return classes, self._has_keypoints(classes)

    def _read(self, picture: Path, file: Path) -> Annotation | None:
        if file.suffix.lower() == ".txt":
            return self._yolo.read(file, *self._classes(_folder_of(picture), _folder_of(file)))
        if file.suffix.lower() == ".xml":
            return read_voc(file, self._named_classes, self._remarks)
        if not is_createml(body := read_json(file)):
            return None
        entries = read_createml(body, file, self._named_classes, self._remarks)
        own = [entry for entry in entries if entry.picture == picture.name]
        return own[0] if own else entries[0] if len(entries) == 1 else None

    def _files_of(self, picture: Path) -> list[str]:
        """Those called `a.txt`, `A.TXT` or `a.jpg.txt`, in the order of `FORMATS`."""
        places, stem = self._places(_folder_of(picture)), picture.stem
        if self._folder and self._stems[stem.casefold()] > 1:
            places = places[:1]  # only its sub-folder tells it from its namesakes
        keys, found = [picture.name.casefold(), stem.casefold()], []
        listings = list(map(self._listing, places))
        if self._has_renamed and self._uploads[uploaded := as_uploaded(stem)] == 1:
            keys.append(RENAMED + uploaded)
        for place, listing in zip(places, listings, strict=True):
            if listing and (names := next(filter(None, map(listing.get, keys)), None)):
                exact = [name for name in names if name.rpartition(".")[0] == stem]
                found += [place + name for name in exact or names]
        return sorted(found, key=_format_of)

    def _find_places(self, pictures: str) -> list[str]:
        """Where the labels of that folder's pictures may be."""
        folder = Path(pictures)
        if self._folder:
            below = self._below_root(folder)
            named = self._folder / self._pictures.root.name  # `labels/val` for `images/val`
            given = [self._folder / below, named / below, self._folder]
            return list(dict.fromkeys(map(_as_prefix, given)))
        places = [folder, *(folder / name for name in LABEL_FOLDERS)]
        for index, part in enumerate(folder.parts):
            if part.lower() in PICTURE_FOLDERS:
                before, after = folder.parts[:index], folder.parts[index + 1 :]
                places += [Path(*before, name, *after) for name in LABEL_FOLDERS]
        return [_as_prefix(place) for place in places if os.path.isdir(place)]

    def _below_root(self, folder: Path) -> Path:
        root = self._pictures.root
        return folder.relative_to(root) if folder.is_relative_to(root) else Path()

    def _listing(self, folder: str) -> dict[str, list[str]]:
        """The names of a folder's label files, by their stems in lower case."""
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            with suppress(FileNotFoundError, NotADirectoryError):
                for name in os.listdir(folder):
                    if (folded := name.casefold()).endswith(FORMATS) and not name.startswith("."):
                        key = folded.rpartition(".")[0]
                        if key not in self._stems and as_uploaded(key) in self._uploads:
                            key, self._has_renamed = RENAMED + as_uploaded(key), True
                        listing.setdefault(key, []).append(name)
        return self._listings[folder]

    def _orphans(self) -> Iterator[str]:
        """Label files near the pictures, or where theirs were found, that no picture took."""
        tops = [str(self._folder)] if self._folder else self._places(str(self._pictures.root))
        folders = {_as_prefix(folder) for top in tops for folder, _, _ in os.walk(top)}
        for folder in sorted(folders | self._listings.keys(), key=Path):
            files = (folder + name for names in self._listing(folder).values() for name in names)
            yield from filter(_holds_objects, sorted(set(files) - self._owners.keys()))


def _as_prefix(folder: Path | str) -> str:
    """With a last separator, so that a name can be added."""
    return os.path.join(folder, "")


def _folder_of(file: Path | str) -> str:
    """Quicker than `os.path.dirname`, by keeping the last separator."""
    return (text := str(file))[: text.rfind(os.sep) + 1]


def _format_of(file: str) -> int:
    return FORMATS.index(file[file.rfind(".") :].casefold())


def _holds_objects(file: str) -> bool:
    with suppress(OSError), open(file, "rb") as opened:
        return bool(HOLDS_OBJECTS.search(opened.read(1000)))
    return False
