from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ...imaging.decode import open_image
from ...results import ImageResult


@dataclass
class Detected:
    """A file, and what was found in it."""

    path: Path
    name: Path
    data: bytes
    result: ImageResult | None
    error: str | None

    @cached_property
    def picture(self) -> np.ndarray:
        """Decoded once for all the outputs that need it."""
        assert self.result
        return open_image(self.data, self.result.width * self.result.height).decode()


class Output:
    """Making one checks that it can be written, so that a mistake shows before the work."""

    is_complete = True  # if not, the command ends with status 1

    def start(self) -> None:
        """All the outputs have passed their checks."""

    def add(self, file: Detected) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Every file has been added."""
