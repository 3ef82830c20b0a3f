import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.sources import find_models
from yoloserve.engines.model import Model

from ..errors import BadOption
from ..evaluation import plots
from ..evaluation.comparison import Comparison, distinct_names
from ..evaluation.datasets import read_dataset
from ..pipeline.pipeline import Pipeline
from ..query import IOU, OVERLAP, Query
from ..settings import Settings
from . import common, reports
from .files import detect_files, progress_bar

log = logging.getLogger(__name__)

IMAGES_HELP = "A folder, a Darknet list or .data file, or an Ultralytics .yaml file."
ANNOTATIONS_HELP = "The labels' file or folder, if they are not in a usual place near the images."
MODEL_HELP = f"{common.MODEL_HELP} Repeat it, or give a folder, to compare models."


def evaluate(
    images: Annotated[Path, Option(exists=True, help=IMAGES_HELP)],
    annotations: Annotated[Path | None, Option(help=ANNOTATIONS_HELP)] = None,
    label_names: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="The class list that YOLO labels were made with."),
    ] = None,
    model: Annotated[
        list[str] | None, Option("--model", help=MODEL_HELP, show_default=common.DEFAULT_MODEL)
    ] = None,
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
    tile: Annotated[
        int | None, Option(help="Also detect in tiles of this side, in pixels.")
    ] = None,
    overlap: Annotated[float, Option(help="Between tiles, as a share of their side.")] = OVERLAP,
    plot: Annotated[
        Path | None, Option(help="Draw precision, recall and F1 in this .png, .svg or .pdf file.")
    ] = None,
    confusion: Annotated[
        Path | None,
        Option(help="Write the confusion matrix to this .png, .svg, .pdf or .csv file."),
    ] = None,
    save_worst: Annotated[
        Path | None, Option(metavar="DIR", help="Write the worst pictures here, marked.")
    ] = None,
    worst: Annotated[int, Option(min=1, max=1000, help="How many worst pictures.")] = 20,
    json: common.JsonOption = False,
) -> None:
    """Score models on labelled images. An unreadable one counts as missed, and gives status 1."""
    _check_target("--plot", plot, plots.SUFFIXES)
    _check_target("--confusion", confusion, (*plots.SUFFIXES, ".csv"))
    if annotations and not annotations.exists():
        raise BadOption(f"--annotations: there is no file or folder {annotations}")
    if save_worst and images.is_dir() and save_worst.resolve().is_relative_to(images.resolve()):
        raise BadOption(
            "--save-worst lies within --images, so its pictures would be scored next time"
        )
    query = Query(confidence, iou, max_detections=None, tile=tile, overlap=overlap)
    settings = Settings.given(
        model=model or None,
        cfg=cfg,
        names=names,
        size=size,
        backend=backend,
        precision=precision,
        calibration=calibration,
        min_agreement=min_agreement,
        preprocess=preprocess,
    )
    max_pixels = round(settings.max_megapixels * 1e6)
    model_files = find_models(settings.model or [common.DEFAULT_MODEL], settings.cfg)
    pipelines = _pipelines(model_files, settings)
    labels = {name: pipeline.model.labels for name, pipeline in pipelines.items()}
    dataset = read_dataset(images, annotations, label_names, min(map(len, labels.values())))
    if save_worst:
        save_worst.mkdir(parents=True, exist_ok=True)

    with closing(Comparison(dataset, labels, confidence)) as comparison:
        queries = {one: _with_every_class(query, one.model) for one in pipelines.values()}
        files = detect_files(queries, dataset.files, max_pixels)
        with closing(files), progress_bar(len(dataset.files)) as advance:
            for file in files:
                if file.error:
                    log.error("%s: %s", file.path, file.error)
                comparison.add(file.results)
                advance()
        report = comparison.report(worst)

    if json:
        common.print_json(reports.to_json(report, as_list=len(model_files) > 1))
    else:
        reports.print_table(report)
    if len(report.models) > 1:
        log.info("%s has the highest AP", report.best.name)
    if plot:
        reports.save_plot(report, plot)
    if confusion:
        reports.save_confusion(report.best, confusion)
    if save_worst:
        reports.save_worst(report, save_worst, max_pixels)
    if report.unreadable or len(pipelines) < len(model_files):
        raise typer.Exit(1)


def _check_target(option: str, path: Path | None, suffixes: Sequence[str]) -> None:
    if path and (path.suffix.lower() not in suffixes or not path.parent.is_dir()):
        kinds = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise BadOption(f"{option} {path} must be a {kinds} file in a folder that exists")
    if path and path.suffix.lower() in plots.SUFFIXES:
        plots.require_matplotlib()


def _with_every_class(query: Query, model: Model) -> Query:
    """Those marked `dont_show` are scored too, as by Darknet's `detector map`."""
    return replace(query, classes=tuple(range(len(model.labels))))


def _pipelines(files: Sequence[Path], settings: Settings) -> Mapping[str, Pipeline]:
    """By a name for each that tells it from the others.

    A folder's bad checkpoint is left out, as training may have diverged, or still be saving it.
    """
    if len(files) > 1 and settings.preprocess == "gpu":
        raise BadOption(
            "several models share pictures that the CPU decodes. For --preprocess gpu, score "
            "one model at a time"
        )
    folders = {Path(os.path.expanduser(source)).absolute() for source in settings.model}
    pipelines = {}
    for name, file in zip(distinct_names(files), files, strict=True):
        own = settings.model_copy(update={"model": [str(file)]})
        try:
            pipelines[name] = common.pipeline_of(own)
        except ModelError as error:
            if len(files) == 1 or file.parent not in folders:
                raise
            log.error("%s is left out: %s", name, error)
    if not pipelines:
        raise ModelError("none of the models could be loaded")
    return pipelines
