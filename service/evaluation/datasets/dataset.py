"""Pictures with their labels, whatever format those were in."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import BadOption
from .annotation import Annotation, ClassList, is_counted, unpack
from .class_lists import ClassLists
from .classes import match_classes, require_one_meaning
from .exports import find_exports, read_export
from .label_files import LabelFiles, Map
from .pictures import Pictures
from .placing import ClassMap, Labelled
from .remarks import Remarks

log = logging.getLogger(__name__)


@dataclass
class Dataset:
    files: list[Path]  # the pictures to score
    root: Path
    annotations: dict[Path, Annotation]
    unlabelled: int  # pictures that have no label file, or that the one file does not name
    crowds: int  # objects that are marked `iscrowd`, and so are set aside
    sources: list[Path | str]  # the files that were read, other than pictures
    remarks: Remarks

    def name_of(self, file: Path) -> Path:
        return file.relative_to(self.root) if file.is_relative_to(self.root) else Path(file.name)

    def class_map(self, labels: Sequence[str], model: str) -> ClassMap:
        return [match_classes(one, keys, labels, model) for one, keys in self._used_classes.items()]

    def require_comparable(self, labels_by_model: Mapping[str, Sequence[str]]) -> None:
        for classes in self._used_classes:
            require_one_meaning(classes, labels_by_model)

    def __iter__(self) -> Iterator[Labelled]:
        numbers = {classes: number for number, classes in enumerate(self._used_classes)}
        for file in self.files:
            if one := self.annotations.get(file):
                objects, classes = one.objects.tobytes(), numbers[one.classes]
                yield Labelled(str(file), objects, classes, one.size, one.in_fractions)
            else:
                yield Labelled(str(file))

    @cached_property
    def _used_classes(self) -> dict[ClassList, set[int]]:
        used: dict[ClassList, set[int]] = {}
        for annotation in self.annotations.values():
            keys = annotation.objects["class_id"].tolist()
            used.setdefault(annotation.classes, set()).update(keys)
        return used


def read_dataset(
    pictures: Pictures,
    annotations: Path | None,
    label_names: Path | None,
    model_classes: int,
    count_crowds: bool = False,
    spread: Map = map,
) -> Dataset:
    """`annotations` is one file for all pictures, or the folder of their label files.

    With `count_crowds`, an object that is marked `iscrowd` is scored like any other.
    """
    images, remarks = pictures.source, pictures.remarks
    class_lists = ClassLists(label_names or pictures.class_list)
    export = annotations if annotations and not annotations.is_dir() else None
    sources: list[Path | str] = [images, *pictures.lists, *filter(None, [label_names])]
    if not export:
        label_files = LabelFiles(pictures, annotations, class_lists, model_classes, remarks)
        labelled = label_files.read(spread)
        sources += label_files.found
        remarks.flush()
        export = None if labelled else _export_near(pictures, annotations)
    if export:
        labelled = read_export(export, pictures, class_lists, remarks)
        sources.append(export)
    sources += {annotation.classes.source for annotation in labelled.values()}
    if count_crowds:
        for annotation in labelled.values():
            annotation.objects["crowd"] = False
    objects = unpack(b"".join(one.objects.tobytes() for one in labelled.values()))
    _check_boxes(labelled, objects, remarks)
    remarks.flush()
    if crowds := int(objects["crowd"].sum()):
        log.warning(
            "%d of %d objects are marked `iscrowd` and are set aside, as COCO's rules have it. "
            "CVAT marks every mask so: to score them as single objects, add --count-crowds",
            crowds,
            len(objects),
        )

    files = list(labelled) if export else pictures.files
    _require_something(files, labelled, export or annotations or images, images)
    unlabelled = [file for file in pictures.files if file not in labelled]
    if unlabelled:
        summary = f"{len(unlabelled)} of {len(pictures.files)} images "
        summary += f"are not in {export}" if export else "had no label file"
        fate = "are not scored" if export else "count as having no objects"
        log.warning("%s, and %s, such as %s", summary, fate, unlabelled[0])
    return Dataset(files, pictures.root, labelled, len(unlabelled), crowds, sources, remarks)


def _export_near(pictures: Pictures, folder: Path | None) -> Path | None:
    root = pictures.root
    near = [root, *root.parents[:2]]
    found = find_exports([folder] if folder else [p for n in near for p in (n, n / "annotations")])
    if not found and not folder:  # as Roboflow has one for each split
        below = sorted({file.parent for file in pictures.files})
        found = [file for one in below for file in find_exports([one])]
    found = [file for file in found if file.stem.endswith(f"_{root.name}")] or found
    if len(found) > 1:
        raise BadOption(f"the labels could be {', '.join(map(str, found))}. Give --annotations one")
    if found:
        log.info("the labels are those of %s", found[0])
    return found[0] if found else None


def _check_boxes(labelled: dict[Path, Annotation], objects: np.ndarray, remarks: Remarks) -> None:
    """`objects` are those of all the pictures."""
    files, boxes = list(labelled), objects["box"]
    counts = np.array([len(one.objects) for one in labelled.values()], int)
    owners, is_in_pixels = np.repeat(range(len(files)), counts), counts > 0
    is_in_pixels &= np.array([not one.in_fractions for one in labelled.values()], bool)
    rows = np.rec.fromarrays([owners, objects.view(f"V{objects.itemsize}")])
    _, distinct = np.unique(rows.view(f"V{rows.itemsize}"), return_index=True)

    def count_of(chosen: np.ndarray | np.bool) -> np.ndarray:
        return np.bincount(owners[chosen].astype(int), minlength=len(files))

    doubts = {
        "pictures have a box of no width or height, which nothing can match": (
            count_of((boxes[:, 2:] <= boxes[:, :2]).any(axis=1)) > 0
        ),
        "pictures have the same object twice, which counts twice": count_of(distinct) < counts,
        "boxes seem to be in fractions where pixels belong, so AP may be too low": (
            is_in_pixels & (count_of((boxes > 1.5).any(axis=1)) == 0)
        ),
    }
    for file, doubt in np.argwhere(np.column_stack(list(doubts.values()))):
        remarks.warn(list(doubts)[doubt], files[file])


def _require_something(
    files: list[Path], labelled: dict[Path, Annotation], labels: Path, images: Path
) -> None:
    if not files and labels == images:
        raise BadOption(f"the folder {images} holds no images")
    if not any(file.is_file() for file in files):
        example = f", such as {files[0]}" if files else f" that {labels} names"
        raise BadOption(f"none of the images is there{example}; check --images")
    if not any(is_counted(one.objects).any() for one in labelled.values()):
        if any(one.objects["crowd"].any() for one in labelled.values()):
            raise BadOption(f"all objects in {labels} are marked `iscrowd`; add --count-crowds")
        raise BadOption(
            f"{labels} has no labelled objects. Label files are sought beside the pictures, and in "
            "a `labels` or `Annotations` folder in place of `images`. For labels elsewhere, give "
            "--annotations their file or folder"
        )
