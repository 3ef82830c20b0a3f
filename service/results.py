"""What is found in a picture: the public types, and the arrays that they are made from."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .errors import BadOption


@dataclass(frozen=True)
class Box:
    """Corners in pixels of the upright picture, clipped to it."""

    x1: float
    y1: float
    x2: float
    y2: float


@dataclass(frozen=True)
class Detection:
    label: str
    class_id: int
    confidence: float
    box: Box


@dataclass(frozen=True)
class Result:
    """A picture's upright size, and its detections, best first.

    `truncated` says that there were more detections than `max_detections`.
    """

    width: int
    height: int
    detections: list[Detection]
    truncated: bool = field(default=False, kw_only=True)

    @property
    def boxes(self) -> np.ndarray:
        """N x 4, in the order of `detections`: x1, y1, x2, y2."""
        corners = [(d.box.x1, d.box.y1, d.box.x2, d.box.y2) for d in self.detections]
        return np.array(corners, np.float32).reshape(-1, 4)

    @property
    def scores(self) -> np.ndarray:
        return np.array([found.confidence for found in self.detections], np.float32)

    @property
    def class_ids(self) -> np.ndarray:
        return np.array([found.class_id for found in self.detections], np.intp)

    def draw(self, image: object = None) -> np.ndarray:
        """Its picture with the boxes, as a BGR array. Give the `image` if it is no longer held."""
        from .imaging.given import drawn

        if (image := self._image() if image is None else image) is None:
            raise BadOption("this result does not hold its picture; give it, as in draw(picture)")
        return drawn(image, self)[..., ::-1].copy()

    def _repr_jpeg_(self) -> bytes | None:
        """What a notebook shows."""
        from .imaging.drawing import to_jpeg

        with suppress(OSError, ValueError):  # its picture is gone, so the notebook shows its text
            return to_jpeg(self.draw()[..., ::-1])
        return None

    def _image(self) -> object:
        return sources.get(id(self), lambda: None)()


# By a result's id, what gives its picture. As a field, it would show in `asdict` and in pickles.
sources: dict[int, Callable[[], object]] = {}


@dataclass(slots=True)
class Detections:
    """Arrays with an entry for each detection. Index it as you would one of them."""

    class_ids: np.ndarray  # integers
    scores: np.ndarray
    boxes: np.ndarray  # N x 4: x1, y1, x2, y2

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.empty(0, np.intp), np.empty(0, np.float32), np.empty((0, 4), np.float32))

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "Detections":
        """N x 6: class, score and corners."""
        return cls(rows[:, 0].astype(np.intp), rows[:, 1], rows[:, 2:])

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        return cls(
            class_ids=np.concatenate([part.class_ids for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            boxes=np.concatenate([part.boxes for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: np.ndarray | slice) -> "Detections":
        return Detections(self.class_ids[index], self.scores[index], self.boxes[index])

    def best_first(self) -> np.ndarray:
        """The indices that sort them by score. Equal scores keep their order."""
        return np.argsort(-self.scores, kind="stable")

    def to_list(self) -> list[tuple[int, float, list[float]]]:
        """Each one's class, score and corners, as Python's own numbers."""
        columns = (self.class_ids.tolist(), self.scores.tolist(), self.boxes.tolist())
        return list(zip(*columns, strict=True))

    def rounded(self, score_decimals: int, box_decimals: int) -> "Detections":
        scores, boxes = _round(self.scores, score_decimals), _round(self.boxes, box_decimals)
        return Detections(self.class_ids, scores, boxes)


def _round(values: np.ndarray, decimals: int) -> np.ndarray:
    """To FP64, so that each prints with no further digits. NumPy's own `round` is slower."""
    scale = np.float64(10**decimals)
    return np.rint(values * scale) / scale


@dataclass(slots=True)
class ImageResult:
    """What the pipeline gives for one image."""

    width: int
    height: int
    detections: Detections
    seconds: Mapping[str, float]  # by stage; on a GPU those of the image's whole batch
    truncated: bool = False  # `max_detections` has left some out
    by_view: Sequence[Detections] = ()  # before they were merged; tracking merges some anew

    def to_result(self, labels: Sequence[str]) -> Result:
        detections = [
            Detection(labels[class_id], class_id, score, Box(*corners))
            for class_id, score, corners in self.detections.to_list()
        ]
        return Result(self.width, self.height, detections, truncated=self.truncated)

    def to_json(self, name: str, labels: Sequence[str]) -> dict[str, Any]:
        rounded = self.detections.rounded(score_decimals=4, box_decimals=2)
        detections = [
            {
                "label": labels[class_id],
                "class_id": class_id,
                "confidence": score,
                "box": {"x1": x1, "y1": y1, "x2": x2, "y2": y2},
            }
            for class_id, score, (x1, y1, x2, y2) in rounded.to_list()
        ]
        image = {"name": name, "width": self.width, "height": self.height, "detections": detections}
        if self.truncated:
            image["truncated"] = True
        return image
