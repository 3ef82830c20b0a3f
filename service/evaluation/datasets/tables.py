"""CSV files, with commas, semicolons or tabs between their cells."""

import csv
from pathlib import Path

from .remarks import BadLabel, read_rows


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = read_rows(path)  # each with its line number; the titles too
        heading = self.rows[0][1] if self.rows else ""
        self._delimiter = max(",;\t", key=heading.count)
        self.first_row = self.cells(heading.lower())

    def cells(self, row: str) -> list[str]:
        try:
            cells = next(csv.reader([row], delimiter=self._delimiter, strict=True))
        except csv.Error as error:
            raise BadLabel(f"it is not a row of CSV: {error}") from None
        return [cell.strip() for cell in cells]

    def record(self, row: str, titles: list[str]) -> dict[str, str]:
        """The cells that are not empty, by their titles."""
        cells = self.cells(row)
        if any(cells[len(titles) :]):
            raise BadLabel(f"it has {len(cells)} fields under {len(titles)} titles")
        return {title: cell for title, cell in zip(titles, cells, strict=False) if cell}
