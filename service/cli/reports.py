"""What `eval` prints and saves."""

import csv
import io
import logging
from pathlib import Path
from typing import Any

from yoloserve.engines.loaders.folders import files_in

from ..evaluation import plots
from ..evaluation.comparison import ModelReport, Report
from ..evaluation.datasets import Dataset
from ..evaluation.mistakes import draw_mistakes
from ..evaluation.scoring import Score
from ..imaging.decode import open_image
from ..logs import printable
from ..spreadsheets import as_text
from . import common, kinds
from .files import read_file
from .saver import Saver, Target

log = logging.getLogger(__name__)

COLUMNS = [">objects", ">AP", ">AP50", ">confidence", ">precision", ">recall", ">F1"]


def to_json(report: Report, as_list: bool) -> dict[str, Any]:
    entries = [_model_json(report, model) for model in report.models]
    if not as_list:
        return entries[0]
    return {"models": entries, "best": printable(report.best.name)}


def print_table(report: Report) -> None:
    """Class by class, so that the models stand side by side. All classes together come last."""
    rows: dict[str, list[list[object]]] = {}
    totals = []
    for model in report.models:
        name = [model.name] if len(report.models) > 1 else []
        totals.append([model.overall.label, *name, *_cells(model.overall)])
        for score in model.classes:
            rows.setdefault(score.label, []).append([score.label, *name, *_cells(score)])
    columns = ["class", *(["model"] if len(report.models) > 1 else []), *COLUMNS]
    common.print_table(columns, [*(row for some in rows.values() for row in some), *totals])


def plot(report: Report, suffix: str) -> bytes:
    best = report.best
    if len(report.models) == 1:
        return plots.plot_classes(best.name, [best.overall, *best.classes], suffix)
    overall = [(one.name, one.overall) for one in report.models]
    return plots.plot_models(overall, best.overall, suffix)


def confusion(model: ModelReport, suffix: str) -> bytes:
    review = model.review
    if suffix.lower() != ".csv":
        return plots.plot_confusion(model.name, review, suffix)
    labels = list(map(as_text, review.labels))
    table = csv.writer(text := io.StringIO())
    table.writerow([kinds.CONFUSION_CORNER, *labels])
    table.writerows([label, *row] for label, row in zip(labels, review.confusion, strict=True))
    return text.getvalue().encode()


def check_worst(dataset: Dataset, folder: Path, saver: Saver) -> None:
    """The ranks are not known yet, so it checks each file that has the name of any."""
    saver.check_folder("--save-worst", folder)
    names = {_worst_name(file) for file in dataset.files}
    for path in files_in([folder], ".jpg"):
        rank, _, name = path.name.partition("-")
        if len(rank) > 1 and rank.isdecimal() and name in names:
            saver.check(_worst_target(path))


def _worst_name(picture: Path) -> str:
    return f"{picture.stem[:60]}.jpg"


def _worst_target(path: Path) -> Target:
    return Target("--save-worst", path, kinds.our_picture)


def save_worst(report: Report, folder: Path, max_pixels: int, saver: Saver) -> None:
    """`01-a.jpg` is the worst. These few are decoded again, as only now are they known."""
    model, dataset = report.best, report.dataset
    worst, digits = model.review.worst, max(2, len(str(len(model.review.worst))))
    folder.mkdir(parents=True, exist_ok=True)
    for rank, mistakes in enumerate(worst, 1):
        file = dataset.files[mistakes.index]
        picture = open_image(read_file(file), max_pixels).decode()
        target = _worst_target(folder / f"{rank:0{digits}}-{_worst_name(file)}")
        saver.write(target, draw_mistakes(picture, mistakes, model.labels))
    confidence = model.review.confidence
    log.info("%s: %d pictures of %s at confidence %g", folder, len(worst), model.name, confidence)


def _model_json(report: Report, model: ModelReport) -> dict[str, Any]:
    dataset, review = report.dataset, model.review
    return {
        "model": printable(model.name),
        "images": len(dataset.files),
        "unreadable": report.unreadable,
        "unlabelled": dataset.unlabelled,
        "crowds": dataset.crowds,
        **_score_json(model.overall),
        "classes": [{"label": score.label, **_score_json(score)} for score in model.classes],
        "confusion": {"labels": review.labels, "matrix": review.confusion.tolist()},
        "worst": [
            {
                "name": printable(str(dataset.name_of(dataset.files[one.index]))),
                "missed": len(one.missed),
                "false": len(one.false),
            }
            for one in review.worst
        ],
    }


def _score_json(score: Score) -> dict[str, Any]:
    return {
        "objects": score.objects,
        "ap": round(score.ap, 4),
        "ap50": round(score.ap50, 4),
        "best_confidence": score.best.confidence,
        "precision": round(score.best.precision, 4),
        "recall": round(score.best.recall, 4),
        "f1": round(score.best.f1, 4),
    }


def _cells(score: Score) -> list[object]:
    best = score.best
    confidence = (
        "-" if best.confidence is None else f"{best.confidence:.8f}".rstrip("0").ljust(5, "0")
    )
    shares = [f"{value:.3f}" for value in (best.precision, best.recall, best.f1)]
    return [score.objects, f"{score.ap:.3f}", f"{score.ap50:.3f}", confidence, *shares]
