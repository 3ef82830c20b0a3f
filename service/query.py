"""What one request asks of the detector."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .errors import BadOption

CONFIDENCE, IOU, MAX_DETECTIONS, OVERLAP = 0.25, 0.45, 300, 0.2
MIN_TILE, MAX_OVERLAP = 32, 0.9


@dataclass(frozen=True)
class Query:
    confidence: float = CONFIDENCE
    iou: float = IOU
    max_detections: int | None = MAX_DETECTIONS
    classes: tuple[int, ...] | None = None  # from `class_numbers`
    tile: int | None = None
    overlap: float = OVERLAP
    agnostic: bool = False  # a box suppresses those of other classes too
    class_confidence: tuple[tuple[int, float], ...] = ()  # from `class_confidences`

    def __post_init__(self) -> None:
        for name, most in (("confidence", 1), ("iou", 1), ("overlap", MAX_OVERLAP)):
            if not 0 <= (value := getattr(self, name)) <= most:
                raise BadOption(f"{name} is {value}; it must be from 0 to {most}")
        for name, least in (("max_detections", 1), ("tile", MIN_TILE)):
            if (value := getattr(self, name)) is not None and value < least:
                raise BadOption(f"{name} is {value}; it must be at least {least}")

    @cached_property
    def lowest_confidence(self) -> float:
        """No class keeps a score at or below this."""
        return min([self.confidence, *(value for _, value in self.class_confidence)])

    @cached_property
    def nms_limit(self) -> int | None:
        """NMS keeps one more than is asked for, which tells whether the result is cut."""
        return None if self.max_detections is None else self.max_detections + 1


def class_numbers(
    wanted: str | Iterable[str | int] | None, labels: Sequence[str]
) -> tuple[int, ...] | None:
    """Labels in any letter case, or class numbers. A string lists them with commas between."""
    items = wanted.split(",") if isinstance(wanted, str) else () if wanted is None else wanted
    distinct = dict.fromkeys(item for item in items if str(item).strip())
    if not distinct:
        return None
    index = _ClassIndex("classes", labels)
    numbers = {number for item in distinct for number in index.find(item)}
    return tuple(sorted(numbers))


def class_confidences(
    wanted: str | Mapping[Any, float] | None, labels: Sequence[str]
) -> tuple[tuple[int, float], ...]:
    """Pairs of class number and threshold, from `"person:0.6,car:0.4"` or `{"person": 0.6}`.

    A threshold takes the place of `confidence` for its class, whether it is higher or lower.
    """
    if not (given := parse_thresholds(wanted)):
        return ()
    thresholds: dict[int, float] = {}
    index = _ClassIndex("class_confidence", labels)
    for item, value in given.items():
        thresholds.update(dict.fromkeys(index.find(item), value))
    return tuple(sorted(thresholds.items()))


def parse_thresholds(wanted: str | Mapping[Any, float] | None) -> dict[str | int, float]:
    """`class_confidence` by its classes as they were typed."""
    if not isinstance(wanted, str | Mapping | None):
        raise BadOption(f"class_confidence is a {type(wanted).__name__}, not a mapping or a string")
    given = _split_pairs(wanted) if isinstance(wanted, str) else wanted or {}
    return {item: _threshold(item, value) for item, value in given.items()}


def _split_pairs(text: str) -> dict[str | int, str]:
    pairs: dict[str | int, str] = {}
    for pair in filter(str.strip, text.split(",")):
        label, colon, value = pair.rpartition(":")
        if not colon:
            raise BadOption(
                f"class_confidence: {pair[:60]!r} is not LABEL:NUMBER. Write it as "
                "person:0.6,car:0.4, with a point in each number"
            )
        pairs[label] = value
    return pairs


def _threshold(item: str | int, value: str | float) -> float:
    try:
        if 0 <= float(value) <= 1:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise BadOption(
        f"class_confidence: {str(item).strip()[:60]} has {str(value)[:40]!r}; it must be a number "
        "from 0 to 1"
    )


class _ClassIndex:
    """A request can name thousands of classes, so each must not take a pass over the labels."""

    def __init__(self, option: str, labels: Sequence[str]) -> None:
        self._option = option
        self._numbered = {str(number): [number] for number in range(len(labels))}
        self._named: dict[str, list[int]] = {}  # several classes may have the same label
        for number, label in enumerate(labels):
            self._named.setdefault(label.casefold(), []).append(number)

    def find(self, item: str | int) -> list[int]:
        text = str(item).strip().casefold()
        if found := (isinstance(item, str) and self._named.get(text)) or self._numbered.get(text):
            return found
        nearest = difflib.get_close_matches(text[:100], self._named, n=1, cutoff=0.75)
        raise BadOption(
            f"{self._option}: {str(item)[:60]!r} is neither one of this model's labels nor a "
            f"number from 0 to {len(self._numbered) - 1}"
            + "".join(f"; did you mean {label}?" for label in nearest)
        )
