from pathlib import Path

from ..errors import ModelError

MAX_BYTES = 4 << 20


def read_lines(path: Path, kind: str) -> list[str]:
    """A small text file's rows, without the empty ones and the spaces round each."""
    if not path.is_file():
        raise ModelError(f"there is no file {path}, which should be {kind}")
    if path.stat().st_size > MAX_BYTES:
        raise ModelError(f"{path} is over {MAX_BYTES:,} bytes, so it is not {kind}")
    try:
        text = path.read_text("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise ModelError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    return [line.strip() for line in text.split("\n") if line.strip()]
