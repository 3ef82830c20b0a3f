import logging
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..query import (
    CONFIDENCE,
    IOU,
    MAX_DETECTIONS,
    OVERLAP,
    Query,
    class_confidences,
    class_numbers,
)
from ..settings import Settings
from . import common
from .files import FileResult, detect_files, progress_bar
from .listing import Listing
from .outputs.coco import CocoDataset, CocoResults
from .outputs.labels import DarknetLabels
from .outputs.output import Detected, Output
from .outputs.pictures import Crops, DrawnPictures
from .outputs.printed import Json, Table
from .saver import Saver

log = logging.getLogger(__name__)


def detect(
    images: Annotated[list[Path], Argument(help="Image files, and folders of them.")],
    model: common.ModelOption = None,
    cfg: common.CfgOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    family: common.FamilyOption = None,
    backend: common.BackendOption = None,
    precision: common.PrecisionOption = None,
    calibration: common.CalibrationOption = None,
    min_agreement: common.MinAgreementOption = None,
    confidence: common.ConfidenceOption = CONFIDENCE,
    iou: common.IouOption = IOU,
    classes: Annotated[str | None, Option(help="Labels or numbers, with commas between.")] = None,
    class_confidence: Annotated[
        str | None, Option(metavar="LABEL:X,...", help="Thresholds in place of --confidence.")
    ] = None,
    agnostic: Annotated[
        bool, Option("--agnostic", help="A box suppresses those of other classes too.")
    ] = False,
    max_detections: Annotated[int, Option(help="For each image.")] = MAX_DETECTIONS,
    tile: Annotated[
        int | None, Option(help="Also detect in tiles of this side, in pixels.")
    ] = None,
    overlap: Annotated[float, Option(help="Between tiles, as a share of their side.")] = OVERLAP,
    json: common.JsonOption = False,
    save: Annotated[
        Path | None, Option(metavar="DIR", help="Write the pictures with their boxes here.")
    ] = None,
    save_crops: Annotated[
        Path | None, Option(metavar="DIR", help="Write each box's pixels here, by label.")
    ] = None,
    save_labels: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write Darknet label files here. Old ones stay."),
    ] = None,
    save_coco: Annotated[
        Path | None, Option(metavar="FILE", help="Write the detections as COCO results.")
    ] = None,
    save_coco_dataset: Annotated[
        Path | None, Option(metavar="FILE", help="Write a COCO dataset, for a labelling tool.")
    ] = None,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Detect in images. It carries on past a bad file, and then ends with status 1."""
    with closing(Listing(images)) as listing, Saver(overwrite) as saver:
        settings, _ = common.with_first_model(
            Settings.given(
                model=model and [model],
                cfg=cfg,
                names=names,
                size=size,
                family=family,
                backend=backend,
                precision=precision,
                calibration=calibration,
                min_agreement=min_agreement,
            )
        )
        loaded = common.model_of(settings)
        name, labels = loaded.name, loaded.labels
        saver.protect_model(loaded, settings)
        saver.protect(one.path for one in listing)
        query = Query(
            confidence=confidence,
            iou=iou,
            max_detections=max_detections,
            classes=class_numbers(classes, labels),
            tile=tile,
            overlap=overlap,
            agnostic=agnostic,
            class_confidence=class_confidences(class_confidence, labels),
        )
        outputs: list[Output] = []
        if save:
            outputs.append(DrawnPictures(save, listing, labels, saver))
        if save_crops:
            outputs.append(Crops(save_crops, listing, labels, saver))
        if save_labels:
            outputs.append(DarknetLabels(save_labels, listing, labels, saver))
        if save_coco:
            outputs.append(CocoResults(save_coco, listing, labels, saver))
        if save_coco_dataset:
            outputs.append(CocoDataset(save_coco_dataset, listing, labels, saver, name))
        outputs.append(Json(name, labels) if json else Table(listing, labels))

        pipeline = common.pipeline_of(settings, loaded)
        paths, max_pixels = (one.path for one in listing), settings.max_pixels
        with closing(detect_files({pipeline: query}, paths, max_pixels)) as files:
            if not _write(listing, files, outputs):
                raise typer.Exit(1)


def _write(listing: Listing, files: Iterable[FileResult], outputs: Sequence[Output]) -> bool:
    """Whether every file was read, and all that was asked for was written."""
    all_were_read = True
    for output in outputs:
        output.start()
    # On a terminal, the bar would be drawn over the results.
    with progress_bar(len(listing), shown=not sys.stdout.isatty()) as advance:
        for (path, name), file in zip(listing, files, strict=True):
            if file.error:
                log.error("%s: %s", path, file.error)
                detected = Detected(path, name, file.data, result=None, error=str(file.error))
                all_were_read = False
            else:
                detected = Detected(path, name, file.data, result=file.results[0], error=None)
            for output in outputs:
                output.add(detected)
            advance()
    for output in outputs:
        output.finish()
    return all_were_read and all(output.is_complete for output in outputs)
