from pathlib import Path

from ..errors import ModelError

MAX_BYTES = 4 << 20


def read_labels(path: Path, classes: int) -> tuple[str, ...]:
    """One label a line. Empty rows and the spaces round a label do not count."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise ModelError(f"{path} is not a names file: a text file with one label a line")
    try:
        text = path.read_text("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise ModelError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    labels = tuple(line.strip() for line in text.split("\n") if line.strip())
    if len(labels) != classes:
        raise ModelError(
            f"{path} has {len(labels)} labels (empty rows do not count), but the model has "
            f"{classes} classes. Is it another model's file? Name the right one with --names."
        )
    return labels
