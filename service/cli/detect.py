import logging
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..pipeline.pipeline import Pipeline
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
from . import common, pools
from .files import detect_files, progress_bar
from .listing import Input, Listing
from .outputs.coco import CocoDataset, CocoResults
from .outputs.labels import DarknetLabels
from .outputs.output import Detected, Output, Render
from .outputs.pictures import Crops, DrawnPictures
from .outputs.printed import Json, Table
from .saver import Saver

log = logging.getLogger(__name__)

Done = tuple[str | None, list[object]]  # a file's error, and what each output has rendered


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
    ray_address: pools.RayAddressOption = None,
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

        paths = (one.path for one in listing)
        with pools.open_pool(settings, ray_address, __name__, paths, len(listing)) as pool:
            pool.load(settings, loaded)
            renders = [output.render for output in outputs]
            work = partial(_detect, query, settings.max_pixels, renders)
            with closing(pool.map(work, listing)) as groups:
                if not _write(listing, groups, outputs):
                    raise typer.Exit(1)


def _detect(
    query: Query,
    max_pixels: int,
    renders: Sequence[Render],
    pipelines: Sequence[Pipeline],
    inputs: Iterable[Input],
) -> Generator[Done, None, None]:
    inputs, ahead = tee(inputs)
    paths = (one.path for one in ahead)
    with closing(detect_files({pipelines[0]: query}, paths, max_pixels)) as files:
        for one, file in zip(inputs, files, strict=True):
            result, error = (None, str(file.error)) if file.error else (file.results[0], None)
            detected = Detected(one.name, file.data, result, error)
            yield error, [render(detected) for render in renders]


def _write(listing: Listing, groups: Iterable[list[Done]], outputs: Sequence[Output]) -> bool:
    """Whether every file was read, and all that was asked for was written."""
    all_were_read, inputs = True, iter(listing)
    for output in outputs:
        output.start()
    # On a terminal, the bar would be drawn over the results.
    with progress_bar(len(listing), shown=not sys.stdout.isatty()) as advance:
        for group in groups:
            try:
                for (error, parts), file in zip(group, inputs, strict=False):
                    if error is not None:
                        log.error("%s: %s", file.path, error)
                        all_were_read = False
                    for output, rendered in zip(outputs, parts, strict=True):
                        output.add(file, rendered)
            finally:
                for output in outputs:
                    output.flush()
            advance(len(group))
    for output in outputs:
        output.finish()
    return all_were_read and all(output.is_complete for output in outputs)
