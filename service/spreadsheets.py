"""Users' names in CSV files."""


def as_text(cell: str) -> str:
    """With an apostrophe before it, if a spreadsheet would take it for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
