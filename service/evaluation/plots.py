"""Draws scores, as the bytes of a file. Matplotlib is an extra, so it is imported when needed."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..errors import BadOption
from ..extras import install_command
from ..imaging.drawing import CREATOR
from ..logs import printable
from .mistakes import Review
from .scoring import CONFIDENCES, RECALLS, Score

SUFFIXES = (".png", ".svg", ".pdf")
PLOTTED_CLASSES = 10
CONFUSED_CLASSES = 100


def require_matplotlib() -> None:
    if not find_spec("matplotlib"):
        raise BadOption(f"plots need the extra `eval`: {install_command('eval')}")


def plot_classes(model: str, scores: Sequence[Score], suffix: str) -> bytes:
    """One model: all its classes together, and the commonest ones."""
    overall, *classes = scores
    shown = [overall, *sorted(classes, key=lambda one: -one.objects)[:PLOTTED_CLASSES]]
    return _plot_curves([(score.label, score) for score in shown], overall, model, suffix)


def plot_models(models: Sequence[tuple[str, Score]], best: Score, suffix: str) -> bytes:
    return _plot_curves(models, best, "All classes", suffix)


def plot_confusion(model: str, review: Review, suffix: str) -> bytes:
    """Of very many classes, those with the most mistakes."""
    matrix = review.confusion
    mistakes = (matrix.sum(0) + matrix.sum(1) - 2 * matrix.diagonal())[:-1]
    shown = [*np.sort(np.argsort(-mistakes, kind="stable")[:CONFUSED_CLASSES]), len(mistakes)]
    shares = (matrix / np.maximum(matrix.sum(1, keepdims=True), 1))[np.ix_(shown, shown)]
    matrix, labels = matrix[np.ix_(shown, shown)], [_short(review.labels[i]) for i in shown]
    side = 4 + 0.25 * len(shown)
    with _figure((side + 1, side)) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(shown)), labels, rotation=90)
        axes.set_yticks(range(len(shown)), labels)
        title = f"{printable(model)} at confidence {review.confidence:g}"
        if len(shown) < len(review.labels):
            title += f": the {CONFUSED_CLASSES} classes with the most mistakes"
        axes.set(xlabel="Found as", ylabel="Labelled as", title=title)
        for row, column in np.argwhere(matrix):
            ink = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, matrix[row, column], color=ink, ha="center", va="center", size=8)
        return _encoded(figure, suffix)


def _plot_curves(
    curves: Sequence[tuple[str, Score]], bold: Score, title: str, suffix: str
) -> bytes:
    with _figure((12, max(5, 0.25 * len(curves)))) as figure:
        by_recall, by_confidence = figure.subplots(1, 2)
        lines = []
        for index, (_, score) in enumerate(curves):
            dashes = ("-", "--", ":")[index // 10 % 3]  # there are ten colours
            style: dict[str, Any] = {"color": f"C{index}", "linestyle": dashes}
            if score is bold:
                style = {"color": "black", "linewidth": 3, "zorder": 1.9}
            lines += by_recall.plot(RECALLS, score.precisions[0], **style)
            by_confidence.plot(CONFIDENCES, score.f1s, **style)
            if score.best.confidence is not None:
                by_confidence.plot(score.best.confidence, score.best.f1, "o", color=style["color"])
        limits = {"xlim": (0, 1), "ylim": (0, 1.02)}
        by_recall.set(xlabel="Recall", ylabel="Precision at IoU 0.5", **limits)
        by_confidence.set(xlabel="Confidence", ylabel="F1 at IoU 0.5", **limits)
        figure.suptitle(printable(title))
        names = [f"{_short(name)}  {s.ap:.3f}  {s.ap50:.3f}" for name, s in curves]
        figure.legend(lines, names, title="AP and AP50", loc="outside right upper")
        return _encoded(figure, suffix)


@contextmanager
def _figure(inches: tuple[float, float]) -> Iterator[Any]:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}):
        yield Figure(inches, layout="constrained")


def _encoded(figure: Any, suffix: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=suffix.lower()[1:], dpi=120, metadata={"Creator": CREATOR})
    return file.getvalue()


def _short(name: str) -> str:
    """Checkpoints differ at the end of their names."""
    return printable(name if len(name) <= 40 else f"{name[:15]}...{name[-22:]}")
