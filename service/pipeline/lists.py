"""Gives a pipeline the images that a caller of `Detector` has."""

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from copy import copy

import numpy as np

from ..errors import RequestError
from ..imaging.given import AnyImage, load
from ..query import Query
from ..results import ImageResult, Result, sources
from .pipeline import Pipeline

WINDOW, WINDOW_BYTES = 64, 256 << 20  # images under way at once: enough to fill the batches


# A result must not keep its pixels alive, or a loop over a video would fill the memory. But one of
# `detect(cv2.imread(name))` should still show in a notebook, so the latest few are held here.
_latest: deque[object] = deque(maxlen=4)


def is_one_image(given: object) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim != 4
    return isinstance(given, str | bytes | bytearray | memoryview) or not isinstance(
        given, Iterable
    )


def detect_images(
    pipeline: Pipeline, images: Iterable[AnyImage], query: Query, is_list: bool = True
) -> list[Result]:
    """In order. The images take one turn between them, so other threads' calls are not held up."""
    results: list[Result] = []
    started = deque[tuple[Future[ImageResult], int, Callable[[], object]]]()
    request = object()

    def finish_first() -> None:
        try:
            result = started[0][0].result().to_result(pipeline.model.labels)
        except RequestError as error:
            raise with_place(error, len(results)) from None
        sources[id(result)] = started.popleft()[2]
        weakref.finalize(result, sources.pop, id(result))
        results.append(result)

    def with_place(error: RequestError, index: int) -> RequestError:
        return type(error)(f"image {index} of the list: {error}") if is_list else error

    try:
        for index, image in enumerate(images):
            try:
                data = load(image)
            except RequestError as error:
                raise with_place(error, index) from None
            if data is image and isinstance(images, Iterator):
                data = copy(data)  # a generator may fill the same array again
            size = data.nbytes if isinstance(data, np.ndarray) else len(data)
            started.append((pipeline.submit(data, query, request), size, _reference(image)))
            while len(started) >= WINDOW or sum(size for _, size, _ in started) >= WINDOW_BYTES:
                finish_first()
        while started:
            finish_first()
    finally:
        for future, *_ in started:  # after Ctrl-C or a bad image, the rest need not run
            future.cancel()
    return results


def _reference(image: AnyImage) -> Callable[[], object]:
    if isinstance(image, str | os.PathLike):
        path = os.path.abspath(image)
        return lambda: path
    _latest.append(
        held := memoryview(bytes(image)) if isinstance(image, bytes | bytearray) else image
    )
    return weakref.ref(held)
