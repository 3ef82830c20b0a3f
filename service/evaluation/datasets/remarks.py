"""What is wrong or doubtful in the labels. All of it is said in one run, not a fault at a time."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ...errors import RequestError

log = logging.getLogger(__name__)


class BadLabel(RequestError):
    """A row, an object or a file cannot be read. The message is the cause, without the place."""


class Remarks:
    def __init__(self) -> None:
        self._errors = 0
        self._counts = Counter[str]()
        self._examples: dict[str, object] = {}

    def reading(self, place: object) -> "_Reading":
        """Report a fault in the block, and go on after it."""
        return _Reading(self, place)

    def error(self, message: str) -> None:
        log.error("%s", message)
        self._errors += 1

    def warn(self, what: str, example: object) -> None:
        """Each kind of doubt gets one line, with its count and its first example."""
        self._counts[what] += 1
        self._examples.setdefault(what, example)

    def flush(self) -> None:
        """Log the warnings so far, and raise if there was an error."""
        for what, count in self._counts.items():
            more = f" and {count - 1} more" if count > 1 else ""
            log.warning("%s: %s%s", what, self._examples[what], more)
        self._counts.clear()
        self._examples.clear()
        if self._errors:
            faults = "the fault" if self._errors == 1 else f"the {self._errors} faults"
            raise RequestError(f"nothing was scored. Correct {faults} above")


@dataclass(slots=True)
class _Reading:
    """Each object of a dataset enters one, and `contextmanager` takes three times as long."""

    remarks: Remarks
    place: object

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None:
            return False
        if isinstance(error, BadLabel):
            self.remarks.error(f"{self.place}: {error}")
        elif isinstance(error, ValidationError):
            self.remarks.error(f"{self.place}: {first_fault(error)}")
        elif isinstance(error, OSError):
            self.remarks.error(f"{self.place}: {error.strerror}")
        else:
            return False
        return True


class Remarkable(Exception):
    pass


class NoRemarks(Remarks):
    """For a reader that is only to take what is beyond doubt."""

    def error(self, message: str) -> None:
        raise Remarkable

    def warn(self, what: str, example: object) -> None:
        raise Remarkable


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))


def read_text(path: Path) -> str:
    """With any kind of line end made `\\n`."""
    try:
        text = path.read_text("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise BadLabel("it is not UTF-8 text. Save it with the encoding UTF-8") from None
    return text


def read_rows(path: Path) -> list[tuple[int, str]]:
    """Each row that is neither empty nor a comment, with its line number."""
    rows = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return [(line, row) for line, row in rows if row and not row.startswith("#")]
