from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...imaging.decode import open_image
from ...results import ImageResult
from ..listing import Input


@dataclass
class Detected:
    """A file, and what was found in it."""

    name: Path
    data: bytes
    result: ImageResult | None
    error: str | None

    @cached_property
    def picture(self) -> np.ndarray:
        """Decoded once for all the outputs that need it."""
        assert self.result
        return open_image(self.data, self.result.width * self.result.height).decode()


Render = Callable[[Detected], Any]


class Output:
    """Making one checks that it can be written, so that a mistake shows before the work.

    `render` does what needs only the one file, in whichever process has detected in it. `add`
    gets what that returns, in the command's process and in the order of the files.
    """

    render: Render  # it and what it returns must pickle
    is_complete = True  # if not, the command ends with status 1

    def start(self) -> None:
        """All the outputs have passed their checks."""

    def add(self, file: Input, rendered: Any) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Show what has been added."""

    def finish(self) -> None:
        """Every file has been added."""
