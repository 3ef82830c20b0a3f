"""Standard output: a table, or one JSON document."""

import sys
from collections.abc import Sequence
from functools import partial

import orjson
from rich.cells import cell_len

from ...logs import printable
from ..listing import Input, Listing
from .output import Detected, Output

NOTHING, UNREADABLE = "(nothing)", "(unreadable)"
TITLES = ("image", "label", "confidence", "x1", "y1", "x2", "y2")
CORNER_WIDTH, WIDEST_NAME = 5, 60


class Table(Output):
    """A row is printed before the next is known, so the columns' widths are set beforehand."""

    def __init__(self, listing: Listing, labels: Sequence[str]) -> None:
        labels = [printable(label) for label in labels]
        longest = max(cell_len(printable(str(file.name))) for file in listing)
        widths = [
            min(max(longest, len(TITLES[0])), WIDEST_NAME),
            max(map(cell_len, [*labels, UNREADABLE])),
            len(TITLES[2]),
            *[CORNER_WIDTH] * 4,
        ]
        self.render = partial(_rows, labels, widths)
        self._unprinted = [_line(TITLES, widths)]

    def start(self) -> None:
        self.flush()

    def add(self, file: Input, rendered: str) -> None:
        self._unprinted.append(rendered)

    def flush(self) -> None:
        print("".join(self._unprinted), end="", flush=True)
        self._unprinted.clear()


def _rows(labels: Sequence[str], widths: Sequence[int], file: Detected) -> str:
    name = printable(str(file.name))
    found = file.result.detections.to_list() if file.result else []
    rows = [
        [name, labels[class_id], f"{score:.2f}", *(str(round(value)) for value in box)]
        for class_id, score, box in found
    ]
    rows = rows or [[name, NOTHING if file.result else UNREADABLE]]
    return "".join(_line(row, widths) for row in rows)


def _line(row: Sequence[str], widths: Sequence[int]) -> str:
    sized = list(zip(row, widths, strict=False))
    texts = [cell + " " * (width - cell_len(cell)) for cell, width in sized[:2]]
    numbers = [cell.rjust(width) for cell, width in sized[2:]]
    return "  ".join(texts + numbers).rstrip() + "\n"


class Json(Output):
    """The body of `POST /detect`."""

    def __init__(self, model: str, labels: Sequence[str]) -> None:
        self.render = partial(_entry, labels)
        self._unprinted = [b'{"model":%b,"images":[' % orjson.dumps(model)]
        self._comma = b""

    def start(self) -> None:
        self.flush()

    def add(self, file: Input, rendered: bytes) -> None:
        self._unprinted += (self._comma, rendered)
        self._comma = b","

    def flush(self) -> None:
        sys.stdout.buffer.write(b"".join(self._unprinted))
        sys.stdout.buffer.flush()
        self._unprinted.clear()

    def finish(self) -> None:
        self._unprinted.append(b"]}\n")
        self.flush()


def _entry(labels: Sequence[str], file: Detected) -> bytes:
    name = printable(str(file.name))
    if file.result:
        return orjson.dumps(file.result.to_json(name, labels))
    return orjson.dumps({"name": name, "error": file.error})
