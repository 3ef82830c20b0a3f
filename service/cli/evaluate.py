import logging
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, tee
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.sources import find_models, is_known
from yoloserve.engines.model import Model

from ..errors import BadOption
from ..evaluation import plots
from ..evaluation.comparison import (
    Comparison,
    Report,
    ScoredGroup,
    distinct_names,
    place_picture,
    score_in_groups,
)
from ..evaluation.datasets import Dataset, find_pictures, read_dataset
from ..evaluation.datasets.placing import ClassMap, Labelled
from ..pipeline.pipeline import Pipeline
from ..pool.pool import Pool
from ..query import IOU, OVERLAP, Query
from ..settings import Settings
from . import common, kinds, pools, reports
from .files import detect_files, progress_bar
from .saver import Saver, Target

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
    count_crowds: Annotated[
        bool,
        Option("--count-crowds", help="Score objects marked iscrowd, as CVAT marks its masks."),
    ] = False,
    model: Annotated[
        list[str] | None, Option("--model", help=MODEL_HELP, show_default=common.DEFAULT_MODEL)
    ] = None,
    cfg: common.CfgOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    family: common.FamilyOption = None,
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
    overwrite: common.OverwriteOption = False,
    json: common.JsonOption = False,
    ray_address: pools.RayAddressOption = None,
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
        family=family,
        backend=backend,
        precision=precision,
        calibration=calibration,
        min_agreement=min_agreement,
        preprocess=preprocess,
    )
    max_pixels = settings.max_pixels
    model_files = find_models(settings.model or [common.DEFAULT_MODEL], settings.cfg)
    candidates = _Candidates(model_files, settings)
    classes = min(len(one.labels) for one in candidates.models.values())
    pictures = find_pictures(images)
    opened = pools.open_pool(settings, ray_address, __name__, pictures.files, len(pictures.files))

    with opened as pool, Saver(overwrite) as saver:
        dataset = read_dataset(
            pictures, annotations, label_names, classes, count_crowds, pool.map_here
        )
        dataset.require_comparable({name: one.labels for name, one in candidates.models.items()})
        saver.protect(chain(dataset.files, dataset.sources))
        for loaded in candidates.models.values():
            saver.protect_model(loaded, settings)
        plot_target = _target("--plot", plot) if plot else None
        confusion_target = _target("--confusion", confusion) if confusion else None
        for target in filter(None, [plot_target, confusion_target]):
            saver.check(target)
        if save_worst:
            reports.check_worst(dataset, save_worst, saver)

        models = candidates.load_into(pool)
        report = _score(dataset, pool, models, query, max_pixels, worst)

        if json:
            common.print_json(reports.to_json(report, as_list=len(model_files) > 1))
        else:
            reports.print_table(report)
        _warn_of_own_thresholds(models, query)
        if len(report.models) > 1:
            log.info("%s has the highest AP", report.best.name)
        if plot_target:
            saver.write(plot_target, reports.plot(report, plot_target.path.suffix))
        if confusion_target:
            matrix = reports.confusion(report.best, confusion_target.path.suffix)
            saver.write(confusion_target, matrix)
        if save_worst:
            reports.save_worst(report, save_worst, max_pixels, saver)
    if report.unreadable or len(models) < len(model_files):
        raise typer.Exit(1)


def _score(
    dataset: Dataset,
    pool: Pool,
    models: Mapping[str, Model],
    query: Query,
    max_pixels: int,
    worst: int,
) -> Report:
    labels = {name: model.labels for name, model in models.items()}
    with closing(Comparison(dataset, labels, query.confidence)) as comparison:
        arrivals = pool.map(
            partial(_score_pictures, query, max_pixels, comparison.class_maps), dataset
        )
        with closing(arrivals), progress_bar(len(dataset.files)) as advance:
            for group in chain.from_iterable(arrivals):
                comparison.add(group)
                advance(len(group.errors))
        return comparison.report(worst)


def _score_pictures(
    query: Query,
    max_pixels: int,
    class_maps: Sequence[ClassMap],
    pipelines: Sequence[Pipeline],
    pictures: Iterable[Labelled],
) -> Generator[ScoredGroup, None, None]:
    queries = {one: _with_every_class(query, one.model) for one in pipelines}
    pictures, ahead = tee(pictures)
    with closing(detect_files(queries, (Path(one.file) for one in ahead), max_pixels)) as files:
        yield from score_in_groups(
            place_picture(picture, file.results, file.error, class_maps)
            for picture, file in zip(pictures, files, strict=True)
        )


def _warn_of_own_thresholds(models: Mapping[str, Model], query: Query) -> None:
    for name, model in models.items():
        if model.suppression.confidence > query.confidence:
            log.warning(
                "%s drops boxes under a confidence of %.3g by itself, which lowers its AP. To "
                "compare it with other models, export it without nms=True",
                *(name, model.suppression.confidence),
            )


def _target(option: str, path: Path) -> Target:
    is_table = path.suffix.lower() == ".csv"
    return Target(option, path, kinds.our_confusion_table if is_table else kinds.our_plot)


def _check_target(option: str, path: Path | None, suffixes: Sequence[str]) -> None:
    if path and (path.suffix.lower() not in suffixes or not path.parent.is_dir()):
        listed = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise BadOption(f"{option} {path} must be a {listed} file in a folder that exists")
    if path and path.suffix.lower() in plots.SUFFIXES:
        plots.require_matplotlib()


def _with_every_class(query: Query, model: Model) -> Query:
    """Those marked `dont_show` are scored too, as by Darknet's `detector map`."""
    return replace(query, classes=tuple(range(len(model.labels))))


class _Candidates:
    """The models to score, by a name for each that tells it from the others.

    They are opened first and prepared later, so that a mistake shows before an engine is built. A
    folder's bad checkpoint is left out, as training may have diverged, or still be saving it.
    """

    def __init__(self, files: Sequence[Path], settings: Settings) -> None:
        if len(files) > 1 and settings.preprocess == "gpu":
            raise BadOption(
                "several models share pictures that the CPU decodes. For --preprocess gpu, score "
                "one model at a time"
            )
        self._settings = settings
        self._files = dict(zip(distinct_names(files), files, strict=True))
        # These keep their names, as each node of a cluster has them in its own place.
        given = settings.model or [common.DEFAULT_MODEL]
        self._known = {find_models([one])[0]: one for one in given if is_known(one)}
        self.models = self._usable(
            self._files, lambda name: common.model_of(self._settings_of(name))
        )

    def load_into(self, pool: Pool) -> Mapping[str, Model]:
        """Returns those that it has."""

        def load(name: str) -> Model:
            pool.load(self._settings_of(name), self.models[name])
            return self.models[name]

        return self._usable(self.models, load)

    def _settings_of(self, name: str) -> Settings:
        source = self._known.get(self._files[name]) or str(self._files[name])
        return self._settings.model_copy(update={"model": [source]})

    def _usable(self, names: Iterable[str], load: Callable[[str], Model]) -> dict[str, Model]:
        folders = {Path(os.path.expanduser(source)).absolute() for source in self._settings.model}
        usable = {}
        for name in names:
            try:
                usable[name] = load(name)
            except ModelError as error:
                if len(self._files) == 1 or self._files[name].parent not in folders:
                    raise
                log.error("%s is left out: %s", name, error)
        if not usable:
            raise ModelError("none of the models could be loaded")
        return usable
