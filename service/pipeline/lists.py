"""Gives a pipeline the images that a caller of `Detector` has."""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import BadOption, RequestError
from ..imaging.pillow import to_array
from ..query import Query
from ..results import ImageResult
from .pipeline import Pipeline

AnyImage = str | os.PathLike[str] | bytes | bytearray | memoryview | np.ndarray | Image.Image
WINDOW, WINDOW_BYTES = 64, 256 << 20  # images under way at once: enough to fill the batches


def detect_images(
    pipeline: Pipeline, images: Sequence[AnyImage], query: Query
) -> list[ImageResult]:
    """In order. The images take one turn between them, so other threads' calls are not held up."""
    results: list[ImageResult] = []
    started, request = deque[tuple[Future[ImageResult], int]](), object()

    def finish_first() -> None:
        try:
            results.append(started[0][0].result())
        except RequestError as error:
            raise with_place(error, len(results)) from None
        started.popleft()

    def with_place(error: RequestError, index: int) -> RequestError:
        return type(error)(f"image {index} of the list: {error}") if len(images) > 1 else error

    try:
        for index, image in enumerate(images):
            try:
                data = _load(image)
            except RequestError as error:
                raise with_place(error, index) from None
            size = data.nbytes if isinstance(data, np.ndarray) else len(data)
            started.append((pipeline.submit(data, query, request), size))
            while len(started) >= WINDOW or sum(size for _, size in started) >= WINDOW_BYTES:
                finish_first()
        while started:
            finish_first()
    finally:
        for future, _ in started:  # after Ctrl-C or a bad image, the rest need not run
            future.cancel()
    return results


def _load(image: object) -> bytes | np.ndarray:
    if isinstance(image, str | os.PathLike):
        return Path(image).read_bytes()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        return to_array(image)
    if isinstance(image, np.ndarray):
        return image
    raise BadOption(
        f"the image is a {type(image).__name__}, not a path, bytes, an array or a Pillow image"
    )
