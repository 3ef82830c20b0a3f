"""A YOLO label file: a row for each object, with its class and then fractions of the picture.

0 0.5 0.5 0.2 0.4                  a box: its centre, width and height
0 0.5 0.5 0.2 0.4 0.91 7           a detector's score, a track id, or both follow it
0 0.5 0.5 0.2 0.4 0.4 0.3 2 ...    keypoints follow it
0 0.4 0.3 0.6 0.3 0.6 0.7 ...      a polygon or a turned box, with the same after it
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .annotation import (
    Annotation,
    ClassList,
    Corners,
    Object,
    box_around,
    box_of_centre,
    number,
    pack,
)
from .remarks import BadLabel, NoRemarks, Remarkable, Remarks, read_rows

MARGIN = 0.5  # a centre or a polygon's point may lie this far outside the picture
LARGEST_SIDE = 4  # Darknet does not clip the boxes that it saves
SLACK = 0.02  # for rounding, when asking whether a box fits into the picture
FIELDS = ("class", "centre's x", "centre's y", "width", "height")
DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
POLYGONS = (
    "long rows count as polygons, by their bounding boxes. If they are boxes with keypoints, give "
    "--label-names a data.yaml with kpt_shape"
)


class YoloReader:
    def __init__(self, model_classes: int, remarks: Remarks) -> None:
        self._model_classes = model_classes
        self._remarks = remarks
        # Of the rows of six fields, those whose box fits the picture under each reading.
        self._scored = self._fit_score_last = self._fit_score_second = 0
        # Of the rows that were read as polygons: their lengths, and those that could be poses.
        self._polygon_lengths = Counter[int]()
        self._fit_as_poses = 0

    def read(self, path: Path, classes: ClassList, has_keypoints: bool) -> Annotation:
        rows: dict[str, list[float]] = {}
        for line, text in read_rows(path):
            with self._remarks.reading(place := f"{path}, line {line}"):
                rows[place] = parse_row(text)
        starts_with_box = has_keypoints or _are_poses(rows) or _are_tracks(rows)
        objects = []
        for place, (class_number, *values) in rows.items():
            with self._remarks.reading(place):
                box = self._box(values, starts_with_box, place)
                objects.append(Object(self._class_id(class_number, classes), box))
        return Annotation(path.stem, classes, pack(objects), in_fractions=True)

    def check_score_column(self) -> None:
        """Some tools write the score before the box. One row cannot show that, but many can."""
        if self._fit_score_second == self._scored and self._fit_score_last < 0.75 * self._scored:
            self._remarks.error(
                "the rows of six fields seem to have a score second, as the boxes fit the pictures "
                "only when read so. Move the score to the end of each row, or remove it"
            )

    def check_polygons(self) -> None:
        """A row with keypoints looks like a polygon, but they lie in its leading box."""
        rows = self._polygon_lengths.total()
        if len(self._polygon_lengths) == 1 and self._fit_as_poses >= max(3, 0.9 * rows):
            self._remarks.error(
                "the long rows seem to be boxes with keypoints, and not polygons. Give "
                "--label-names a data.yaml with kpt_shape"
            )

    def _box(self, values: Sequence[float], starts_with_box: bool, place: str) -> Corners:
        if len(values) > 5 and not starts_with_box:
            self._remarks.warn(POLYGONS, place)
            self._polygon_lengths[len(values)] += 1
            self._fit_as_poses += _fits_as_pose(values)
            points = values[:-1] if _is_track_id(values[-1]) else values
            points = points[: len(points) // 2 * 2]  # what is left over is a score
            for value in points:
                _check_position("polygon's point", value)
            return box_around(points)
        if len(values) > 4:
            self._remarks.warn("what follows a box, such as a score, is ignored", place)
        if len(values) == 5:
            self._scored += 1
            self._fit_score_last += _fits(*values[:4])
            self._fit_score_second += _fits(*values[1:])
        x, y, width, height = values[:4]
        box = box_of_centre(x, y, width, height)
        _check_position("centre's x", x)
        _check_position("centre's y", y)
        for name, side in (("width", width), ("height", height)):
            if side > LARGEST_SIDE:
                raise _not_a_fraction(name, side)
        return box

    def _class_id(self, value: float, classes: ClassList) -> int:
        if value < 0 or not value.is_integer():
            raise BadLabel(f"the class is {value:g}; it must be a whole number from 0")
        if classes.names and value not in classes.names:
            raise BadLabel(
                f"class {value:g} is not among the {len(classes.names)} of {classes.source}, which "
                "count from 0. If that is the wrong list, give the right one with --label-names"
            )
        if not classes.names and value >= self._model_classes:
            raise BadLabel(
                f"the class is {value:g}, but the model has only 0 to {self._model_classes - 1}"
            )
        return int(value)


def read_plain(model_classes: int, file: tuple[str, ClassList, bool] | None) -> bytes | None:
    """The objects of a file about which there is nothing to say. Any process can read those.

    `file` has the arguments of `YoloReader.read`.
    """
    if file:
        path, classes, has_keypoints = file
        with suppress(Remarkable, BadLabel, OSError):
            reader = YoloReader(model_classes, NoRemarks())
            return reader.read(Path(path), classes, has_keypoints).objects.tobytes()
    return None


def parse_row(text: str) -> list[float]:
    """A comma is a decimal one only where spaces or semicolons already part the row's fields."""
    with suppress(ValueError):  # nearly every row is numbers with spaces between them
        if len(values := list(map(float, text.split()))) >= 5 and math.isfinite(sum(values)):
            return values
    fields = [field for part in re.split(r"[\s;]+", text) if (field := part.strip(","))]
    with_commas = [field for field in fields if "," in field]
    if with_commas and not (len(fields) >= 5 and all(map(DECIMAL_COMMA.fullmatch, with_commas))):
        fields = ",".join(fields).split(",")
        if len(fields) > 5 and "." not in text:
            raise BadLabel(
                f"the commas in {text[:60]!r} may part the fields or be decimal commas. "
                "Write the numbers with points, or put spaces between them"
            )
    if len(fields) < 5:
        raise BadLabel(
            f"{text[:60]!r} has {len(fields)} of the 5 fields: class, x, y, width and height"
        )
    return [
        number(field, FIELDS[index] if len(fields) == 5 else f"field {index + 1}")
        for index, field in enumerate(fields)
    ]


def _are_poses(rows: dict[str, list[float]]) -> bool:
    """Each keypoint's third number is 0, 1 or 2, and no polygon has a 2."""
    flags = {flag for row in rows.values() for flag in row[7::3]}
    return 2 in flags and flags <= {0, 1, 2}


def _fits_as_pose(values: Sequence[float]) -> bool:
    """Whether pairs or triples follow a box, and lie in it. A keypoint that is not seen is 0, 0."""
    x, y, width, height, *rest = values
    return any(
        all(
            abs(across - x) <= width / 2 + SLACK and abs(down - y) <= height / 2 + SLACK
            for across, down in zip(rest[::step], rest[1::step], strict=True)
            if across or down
        )
        for step in (2, 3)
        if len(rest) % step == 0
    )


def _are_tracks(rows: dict[str, list[float]]) -> bool:
    """A box with a score and a track id is as long as a triangle. Ids are whole, from 1."""
    long = [row for row in rows.values() if len(row) > 6]
    return all(len(row) == 7 and row[6] >= 1 and row[6].is_integer() for row in long)


def _is_track_id(value: float) -> bool:
    """After a polygon. An id of 1 cannot be told from a point at the picture's edge."""
    return value > 1 and value.is_integer()


def _fits(x: float, y: float, width: float, height: float) -> bool:
    return max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.5 + SLACK


def _check_position(name: str, value: float) -> None:
    if not -MARGIN <= value <= 1 + MARGIN:
        raise _not_a_fraction(name, value)


def _not_a_fraction(name: str, value: float) -> BadLabel:
    return BadLabel(
        f"the {name} is {value:g}; it must be a fraction of the picture from 0 to 1, not pixels "
        "or percent"
    )
