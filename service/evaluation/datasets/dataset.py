"""Pictures with their labels, whatever format those were in."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import BadOption
from .annotation import Annotation, ClassList, is_counted, pack
from .class_lists import ClassLists
from .classes import match_classes
from .exports import find_exports, read_export
from .label_files import LabelFiles
from .pictures import Pictures, find_pictures
from .remarks import Remarks

log = logging.getLogger(__name__)

ClassMap = dict[ClassList, dict[int, int]]  # from the labels' class numbers to a model's
OUTSIDE = 0.1  # a box that reaches this share of the picture beyond its edge is doubtful


@dataclass
class Dataset:
    files: list[Path]  # the pictures to score
    root: Path
    annotations: dict[Path, Annotation]
    unlabelled: int  # pictures that have no label file, or that the one file does not name
    crowds: int  # objects that are marked `iscrowd`, and so are set aside
    sources: list[Path]  # the files that were read, other than pictures
    remarks: Remarks

    def name_of(self, file: Path) -> Path:
        return file.relative_to(self.root) if file.is_relative_to(self.root) else Path(file.name)

    def class_map(self, labels: Sequence[str], model: str) -> ClassMap:
        used: dict[ClassList, set[int]] = {}
        for annotation in self.annotations.values():
            keys = annotation.objects["class_id"].tolist()
            used.setdefault(annotation.classes, set()).update(keys)
        return {one: match_classes(one, keys, labels, model) for one, keys in used.items()}

    def objects(
        self, file: Path, size: tuple[int, int] | None, class_maps: Sequence[ClassMap]
    ) -> list[np.ndarray]:
        """A picture's objects in its pixels, for each model. An unreadable one has no `size`."""
        if not (annotation := self.annotations.get(file)):
            return [pack([])] * len(class_maps)
        placed = annotation.objects.copy()
        if size:
            placed["box"] = self._in_pixels(file, annotation, *size)
        for_models = []
        for class_map in class_maps:
            objects, numbers = placed.copy(), class_map[annotation.classes]
            objects["class_id"] = [numbers[key] for key in placed["class_id"].tolist()]
            for_models.append(objects)
        return for_models

    def _in_pixels(self, file: Path, labels: Annotation, width: int, height: int) -> np.ndarray:
        boxes, sides = labels.objects["box"], np.array([width, height] * 2)
        if labels.in_fractions:
            return boxes.clip(0, 1) * sides  # as detections are clipped
        if labels.size and labels.size != (width, height):
            stated_width, stated_height = labels.size
            sizes = f"{file} is {width}x{height}, not {stated_width:g}x{stated_height:g}"
            if abs(stated_height * width / stated_width - height) <= 1:
                self.remarks.warn(
                    "pictures differ in size from their labels, so the boxes were scaled", sizes
                )
                return boxes * sides / (labels.size * 2)
            cause = "in shape"
            if labels.size == (height, width):
                cause = "by a quarter turn, as when a tool ignores EXIF rotation"
            self.remarks.warn(
                f"pictures differ from their labels {cause}, so AP may be too low", sizes
            )
        elif (abs(boxes / sides - 0.5) > 0.5 + OUTSIDE).any():
            self.remarks.warn("boxes reach far outside their pictures, so AP may be too low", file)
        return boxes


def read_dataset(
    images: Path,
    annotations: Path | None,
    label_names: Path | None,
    model_classes: int,
    count_crowds: bool = False,
) -> Dataset:
    """`annotations` is one file for all pictures, or the folder of their label files.

    With `count_crowds`, an object that is marked `iscrowd` is scored like any other.
    """
    remarks = Remarks()
    pictures = find_pictures(images, remarks)
    class_lists = ClassLists(label_names or pictures.class_list)
    export = annotations if annotations and not annotations.is_dir() else None
    sources = [images, *pictures.lists, *filter(None, [label_names])]
    if not export:
        label_files = LabelFiles(pictures, annotations, class_lists, model_classes, remarks)
        labelled = label_files.read()
        sources += label_files.found
        remarks.flush()
        export = None if labelled else _export_near(pictures, annotations)
    if export:
        labelled = read_export(export, pictures, class_lists, remarks)
        sources.append(export)
    sources += {annotation.classes.source for annotation in labelled.values()}
    for file, annotation in labelled.items():
        if count_crowds:
            annotation.objects["crowd"] = False
        _check_boxes(file, annotation, remarks)
    remarks.flush()
    if crowds := sum(int(one.objects["crowd"].sum()) for one in labelled.values()):
        log.warning(
            "%d of %d objects are marked `iscrowd` and are set aside, as COCO's rules have it. "
            "CVAT marks every mask so: to score them as single objects, add --count-crowds",
            crowds,
            sum(len(one.objects) for one in labelled.values()),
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


def _check_boxes(file: Path, annotation: Annotation, remarks: Remarks) -> None:
    objects, boxes = annotation.objects, annotation.objects["box"]
    if (boxes[:, 2:] <= boxes[:, :2]).any():
        remarks.warn("pictures have a box of no width or height, which nothing can match", file)
    if len({one.tobytes() for one in objects}) < len(objects):
        remarks.warn("pictures have the same object twice, which counts twice", file)
    if len(objects) and not annotation.in_fractions and boxes.max() <= 1.5:
        remarks.warn(
            "boxes seem to be in fractions where pixels belong, so AP may be too low", file
        )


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
