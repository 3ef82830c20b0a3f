"""Standard output: a table, or one JSON document."""

import sys
from collections.abc import Sequence

import orjson
from rich.cells import cell_len

from ...logs import printable
from ..listing import Listing
from .output import Detected, Output

NOTHING, UNREADABLE = "(nothing)", "(unreadable)"
TITLES = ("image", "label", "confidence", "x1", "y1", "x2", "y2")
CORNER_WIDTH, WIDEST_NAME = 5, 60


class Table(Output):
    """A row is printed before the next is known, so the columns' widths are set beforehand."""

    def __init__(self, listing: Listing, labels: Sequence[str]) -> None:
        self._labels = [printable(label) for label in labels]
        longest = max(cell_len(printable(str(file.name))) for file in listing)
        self._widths = [
            min(max(longest, len(TITLES[0])), WIDEST_NAME),
            max(map(cell_len, [*self._labels, UNREADABLE])),
            len(TITLES[2]),
            *[CORNER_WIDTH] * 4,
        ]

    def start(self) -> None:
        self._print([TITLES])

    def add(self, file: Detected) -> None:
        name = printable(str(file.name))
        found = file.result.detections.to_list() if file.result else []
        rows = [
            [name, self._labels[class_id], f"{score:.2f}", *(str(round(value)) for value in box)]
            for class_id, score, box in found
        ]
        self._print(rows or [[name, NOTHING if file.result else UNREADABLE]])

    def _print(self, rows: Sequence[Sequence[str]]) -> None:
        for row in rows:
            sized = list(zip(row, self._widths, strict=False))
            texts = [cell + " " * (width - cell_len(cell)) for cell, width in sized[:2]]
            numbers = [cell.rjust(width) for cell, width in sized[2:]]
            print("  ".join(texts + numbers).rstrip())
        sys.stdout.flush()


class Json(Output):
    """The body of `POST /detect`."""

    def __init__(self, model: str, labels: Sequence[str]) -> None:
        self._model, self._labels = model, labels
        self._comma = b""

    def start(self) -> None:
        self._print(b'{"model":%b,"images":[' % orjson.dumps(self._model))

    def add(self, file: Detected) -> None:
        name = printable(str(file.name))
        if file.result:
            entry = file.result.to_json(name, self._labels)
        else:
            entry = {"name": name, "error": file.error}
        self._print(self._comma + orjson.dumps(entry))
        self._comma = b","

    def finish(self) -> None:
        self._print(b"]}\n")

    def _print(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
