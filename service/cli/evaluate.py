import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Option

from ..errors import BadOption
from ..evaluation import scoring
from ..evaluation.datasets import read_coco, read_darknet
from ..imaging.folders import images_in
from ..query import IOU, Query
from ..results import Detections, ImageResult
from ..settings import Settings
from . import common
from .files import detect_files

log = logging.getLogger(__name__)


def evaluate(
    images: Annotated[Path, Option(exists=True, file_okay=False, help="The folder of images.")],
    annotations: Annotated[
        Path | None, Option(help="COCO JSON. Without it, each image's Darknet .txt file is read.")
    ] = None,
    model: common.ModelOption = None,
    cfg: common.CfgOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    backend: common.BackendOption = None,
    precision: common.PrecisionOption = None,
    calibration: common.CalibrationOption = None,
    min_agreement: common.MinAgreementOption = None,
    preprocess: common.PreprocessOption = None,
    confidence: common.ConfidenceOption = 0.005,
    iou: common.IouOption = IOU,
    plot: Annotated[
        Path | None, Option(help="Draw precision against recall in this .png, .svg or .pdf file.")
    ] = None,
    json: common.JsonOption = False,
) -> None:
    """Measure AP on labelled images. An unreadable one counts as missed, and gives status 1."""
    scoring.require_scorer()
    if plot and (plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir()):
        raise BadOption(f"--plot {plot} must be a .png, .svg or .pdf file in a folder that exists")
    query = Query(confidence, iou, max_detections=None)
    settings = Settings.given(
        model=model and [model],
        cfg=cfg,
        names=names,
        size=size,
        backend=backend,
        precision=precision,
        calibration=calibration,
        min_agreement=min_agreement,
        preprocess=preprocess,
    )
    pipeline = common.pipeline_of(settings)
    labels = pipeline.model.labels
    if annotations:
        truths = read_coco(annotations, images, labels)
    else:
        truths = read_darknet(images_in(images), len(labels))
    if all(truth.crowd for image in truths.values() for truth in image):
        raise BadOption(
            f"{annotations or images} has no labelled objects. Give --annotations a COCO file, "
            "or put a Darknet .txt file beside each image."
        )
    if not any(path.is_file() for path in truths):
        raise BadOption(
            f"none of the images is there, such as {next(iter(truths))}; check --images"
        )

    detections, unreadable = [], 0
    for path, _, found in detect_files(pipeline, list(truths), query):
        if not isinstance(found, ImageResult):
            log.error("%s: %s", path, found)
            found, unreadable = ImageResult(1, 1, Detections.empty(), {}), unreadable + 1
        if not annotations:
            scale = np.array([found.width, found.height] * 2)
            truths[path] = [replace(t, box=(scale * t.box).tolist()) for t in truths[path]]
        detections.append(found.detections)
    scores = scoring.score(list(truths.values()), detections, labels)

    if plot:
        scoring.plot(scores, pipeline.model.name, plot)
    table = [
        {"label": s.label, "objects": s.objects, "ap": round(s.ap, 4), "ap50": round(s.ap50, 4)}
        for s in scores
    ]
    if json:
        counts = {"model": pipeline.model.name, "images": len(detections), "unreadable": unreadable}
        overall = {key: value for key, value in table[0].items() if key != "label"}
        common.print_json({**counts, **overall, "classes": table[1:]})
    else:
        lines = (
            [s.label, s.objects, f"{s.ap:.3f}", f"{s.ap50:.3f}"] for s in (*scores[1:], scores[0])
        )
        common.print_table(["class", ">objects", ">AP", ">AP50"], lines)
    if unreadable:
        raise typer.Exit(1)
