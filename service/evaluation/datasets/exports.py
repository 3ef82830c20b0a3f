"""Labels in one file for all pictures: telling its format, and finding the pictures it names."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from yoloserve.engines.loaders.folders import files_in

from . import coco, createml, detectors, label_studio
from .annotation import Annotation, ClassList
from .class_lists import ClassLists
from .cvat import read_cvat
from .pictures import EXACT, PictureIndex, Pictures
from .remarks import BadLabel, Remarks
from .roboflow import read_box_list, read_csv
from .tables import Table
from .ultralytics import read_ndjson

# What Roboflow, CVAT and Label Studio call their exports, and COCO its own files.
USUAL_NAMES = ("_annotations.", "annotations.", "instances", "result.json")


def find_exports(folders: list[Path]) -> list[Path]:
    """Those in the first folder that has any."""
    for folder in folders:
        files = files_in([folder], ".json", ".xml", ".csv", ".txt")
        if found := [file for file in files if file.name.lower().startswith(USUAL_NAMES)]:
            return found
    return []


def read_export(
    path: Path, pictures: Pictures, class_lists: ClassLists, remarks: Remarks
) -> dict[Path, Annotation]:
    """Each picture that the file names, in its order. Those of a folder may be missing."""
    annotations = []
    with remarks.reading(path):
        annotations = _read(path, class_lists, remarks)
    index = PictureIndex(pictures)
    claims: dict[Path, list[tuple[float, Annotation]]] = {}
    lost = []
    for annotation in annotations:
        with remarks.reading(path):
            if found := index.find(annotation.picture):
                claims.setdefault(found[0], []).append((found[1], annotation))
            else:
                lost.append(annotation)

    labelled = {}
    for file, claimed in claims.items():
        best = max(fit for fit, _ in claimed)
        lost += [annotation for fit, annotation in claimed if fit < best]
        with remarks.reading(path):
            labelled[file] = _merge(file, [one for fit, one in claimed if fit == best], remarks)
            if best != EXACT:
                found_as = f"{labelled[file].picture} is {file}"
                remarks.warn("pictures were found by their names, and not their paths", found_as)
    for annotation in lost:
        if pictures.is_listed:
            remarks.warn(f"pictures of {path} that are not listed are left out", annotation.picture)
        else:
            name = annotation.picture.replace("\\", "/").replace("\0", "")
            labelled.setdefault(Path(os.path.abspath(pictures.root / name)), annotation)
    return labelled


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_hook=coco.without_outline)
    except (ValueError, RecursionError) as error:
        raise BadLabel(f"it is not JSON: {error}") from None


def _read(path: Path, class_lists: ClassLists, remarks: Remarks) -> list[Annotation]:
    match path.suffix.lower():
        case ".xml":
            return read_cvat(path, remarks)
        case ".csv" | ".tsv":
            table = Table(path)
            is_label_studios = "annotation_id" in table.first_row
            return (label_studio.read_table if is_label_studios else read_csv)(table, remarks)
        case ".ndjson":
            return read_ndjson(path, remarks)
        case ".txt":
            return read_box_list(path, class_lists.for_labels_in(path.parent, 0), remarks)
    body = read_json(path)
    if isinstance(body, dict) and body.keys() == {"model", "images"}:
        return detectors.read_replies(body["images"], path, remarks)
    if isinstance(body, dict):
        return coco.read_coco(body, path, remarks)
    if createml.is_createml(body):
        return createml.read_createml(body, path, ClassList(path, "none"), remarks)
    if isinstance(body, list) and body and isinstance(body[0], dict):
        if "bbox" in body[0] and "category_id" in body[0]:
            return detectors.read_coco_results(body, path, remarks)
        if "frame_id" in body[0]:
            return detectors.read_darknet_output(body, path, remarks)
        if label_studio.is_label_studio(body[0]):
            return label_studio.read_label_studio(body, path, remarks)
    raise BadLabel("it holds no labels in COCO's, Label Studio's or Create ML's format")


def _merge(file: Path, annotations: list[Annotation], remarks: Remarks) -> Annotation:
    first, *others = annotations
    for other in others:
        if other.picture != first.picture:
            raise BadLabel(
                f"{first.picture} and {other.picture} could both be {file}. Give --images the "
                "folder that the names count from"
            )
        remarks.warn("pictures with several entries have the objects of all", first.picture)
        first.objects = np.concatenate([first.objects, other.objects])
    return first
