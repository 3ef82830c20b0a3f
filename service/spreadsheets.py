"""Users' names in CSV files."""

import re


def as_text(cell: str) -> str:
    """With an apostrophe before it, if a spreadsheet would take it for a formula.

    Where the comma is the decimal mark, a spreadsheet starts a new cell at each semicolon.
    """
    return re.sub(r"(?:^|(?<=;))(?=\s*[=+@-])", "'", cell)
