"""The one call that opens a video for reading, for files, uploads and cameras alike."""

from typing import Any, BinaryIO

import av
from av.container import InputContainer

from .limits import decoder_limit

# A tag need not be UTF-8. PyAV 19 always allows for that, and has dropped the argument by which
# PyAV 18, the last for Python 3.11, is told to.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}


def open_container(
    file: str | BinaryIO,
    options: dict[str, str],
    max_pixels: int,
    format: str | None = None,
    timeout: float | tuple[float, None] | None = None,
) -> InputContainer:
    """`timeout` is in seconds: one for opening and for each read, or a pair with one for each."""
    options = options | decoder_limit(max_pixels)  # opening decodes a few frames
    return av.open(file, "r", format=format, options=options, timeout=timeout, **_ANY_TAGS)
