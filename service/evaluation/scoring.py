"""Average precision, by the standard COCO scorer."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ..errors import RequestError
from ..results import Detections
from .datasets import Truth

PLOTTED_CLASSES = 10


@dataclass(frozen=True)
class Score:
    label: str
    objects: int
    precision: np.ndarray  # by IoU from 0.5 to 0.95, then by recall from 0 to 1

    @property
    def ap(self) -> float:
        return float(self.precision.mean())

    @property
    def ap50(self) -> float:
        return float(self.precision[0].mean())


def require_scorer() -> None:
    if not (find_spec("faster_coco_eval") and find_spec("matplotlib")):
        raise RequestError("eval needs the extra `eval`: pip install '.[eval]' in the checkout")


def score(
    truths: Sequence[Sequence[Truth]], found: Sequence[Detections], labels: Sequence[str]
) -> list[Score]:
    """All classes together, then each class that has labelled objects. Boxes are in pixels."""
    from faster_coco_eval import COCO, COCOeval_faster

    def dataset(rows: Sequence[tuple[int, int, Sequence[float], dict]]) -> object:
        annotations = [
            {"id": number, "image_id": image, "category_id": kind, "bbox": list(box)}
            | {"area": box[2] * box[3], "iscrowd": 0, **more}
            for number, (image, kind, box, more) in enumerate(rows, 1)
        ]
        images, categories = ([{"id": i} for i in range(len(s))] for s in (truths, labels))
        return COCO({"images": images, "categories": categories, "annotations": annotations})

    counts = np.bincount([t.class_id for image in truths for t in image if not t.crowd])
    wanted = [
        (i, t.class_id, t.box, {"iscrowd": int(t.crowd)}) for i, s in enumerate(truths) for t in s
    ]
    given = [
        (image, class_id, (x1, y1, x2 - x1, y2 - y1), {"score": confidence})
        for image, detections in enumerate(found)
        for class_id, confidence, (x1, y1, x2, y2) in detections.to_list()
    ]
    scorer = COCOeval_faster(
        dataset(wanted), dataset(given), "bbox", print_function=lambda *_: None
    )
    scorer.evaluate()
    scorer.accumulate()
    table = scorer.eval["precision"][..., 0, -1]  # objects of every size, 100 detections a class
    classes = [
        Score(labels[i], int(counts[i]), table[..., i]) for i in np.flatnonzero(counts).tolist()
    ]
    overall = Score("all", int(counts.sum()), np.mean([one.precision for one in classes], axis=0))
    return [overall, *classes]


def plot(scores: Sequence[Score], title: str, path: Path) -> None:
    """Precision against recall, for all classes and for the commonest ones."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    overall, *classes = scores
    with rc_context({"text.parse_math": False}):
        figure = Figure((8, 5), layout="constrained")
        axes, recall = figure.subplots(), np.linspace(0, 1, overall.precision.shape[1])
        shown = [overall, *sorted(classes, key=lambda one: -one.objects)[:PLOTTED_CLASSES]]
        styles: list[dict] = [{"color": "black", "linewidth": 3}]
        styles += [{"linewidth": 1}] * PLOTTED_CLASSES
        lines = [
            axes.plot(recall, s.precision[0], **style)[0]
            for s, style in zip(shown, styles, strict=False)
        ]
        axes.set(
            xlabel="Recall", ylabel="Precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02), title=title
        )
        figure.legend(
            lines,
            [f"{s.label} {s.ap50:.3f}" for s in shown],
            title="AP50",
            loc="outside right upper",
        )
        figure.savefig(path, dpi=120)
