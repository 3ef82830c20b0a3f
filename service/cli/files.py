"""Runs one or several pipelines over files."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import cv2
from rich.progress import Progress

from yoloserve.engines.cores import available_cores
from yoloserve.engines.terminal import stderr

from ..errors import RequestError, TooLarge
from ..imaging.decode import Image, open_image
from ..pipeline.lists import WINDOW, WINDOW_BYTES
from ..pipeline.pipeline import Pipeline
from ..query import Query
from ..results import ImageResult

MAX_FILE_BYTES = 1 << 30


@dataclass(slots=True)
class FileResult:
    path: Path
    data: bytes = b""
    results: list[ImageResult] = field(default_factory=list)  # one for each pipeline
    error: RequestError | None = None


@dataclass(slots=True)
class _Started:
    file: FileResult
    submitted: Future[list[Future[ImageResult]]] = field(default_factory=Future)
    size: int = 0  # of what it holds in memory meanwhile


def detect_files(
    queries: Mapping[Pipeline, Query], paths: Iterable[Path], max_pixels: int
) -> Generator[FileResult, None, None]:
    """Each file's results, in order. Enough are under way to fill the batches.

    One pipeline decodes for itself, on the GPU if it can. Several share a picture decoded here.
    """
    started = deque[_Started]()
    with ThreadPoolExecutor(available_cores(), "decode") as decoders:

        def start(path: Path) -> _Started:
            one = _Started(FileResult(path))
            try:
                data = one.file.data = read_file(path)
                one.size = len(data)
                if len(queries) == 1:
                    ((pipeline, query),) = queries.items()
                    one.submitted.set_result([pipeline.submit(data, query)])
                else:
                    image = open_image(data, max_pixels)
                    one.size += 3 * image.width * image.height * (1 + len(queries))
                    one.submitted = decoders.submit(_submit_to_all, image, queries)
            except RequestError as error:
                one.submitted.set_exception(error)
            return one

        try:
            for path in paths:
                started.append(start(path))
                while started and (_is_full(started) or _is_done(started[0])):
                    yield _finish(started.popleft())
            while started:
                yield _finish(started.popleft())
        finally:  # after Ctrl-C or an error, the rest need not run
            for one in started:
                if not one.submitted.cancel() and not one.submitted.exception():
                    for future in one.submitted.result():
                        future.cancel()


def read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise TooLarge(f"the file is over {MAX_FILE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise RequestError(error.strerror) from None
    except UnicodeError:
        raise RequestError("no file can have that name") from None


@contextmanager
def progress_bar(
    total: int, shown: bool = True, title: str = "Detecting"
) -> Iterator[Callable[[int], None]]:
    """Gives what to call with each number of files done. Standard output is not diverted."""
    with Progress(console=stderr, redirect_stdout=False, disable=total < 2 or not shown) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total))


def _submit_to_all(image: Image, queries: Mapping[Pipeline, Query]) -> list[Future[ImageResult]]:
    """A grey model gets the decoder's own grey, as it does when it runs alone."""
    pictures = {count: image.decode(count) for count in {one.model.channels for one in queries}}
    if 3 in pictures:
        pictures[3] = cv2.cvtColor(pictures[3], cv2.COLOR_RGB2BGR)
    return [one.submit(pictures[one.model.channels], query) for one, query in queries.items()]


def _is_full(started: deque[_Started]) -> bool:
    return len(started) >= WINDOW or sum(one.size for one in started) >= WINDOW_BYTES


def _is_done(one: _Started) -> bool:
    submitted = one.submitted
    if not submitted.done():
        return False
    return bool(submitted.exception()) or all(future.done() for future in submitted.result())


def _finish(one: _Started) -> FileResult:
    try:
        one.file.results = [future.result() for future in one.submitted.result()]
    except RequestError as error:
        one.file.error = type(error)(str(error))  # without its traceback, which holds the picture
    return one.file
