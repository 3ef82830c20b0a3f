"""Runs a pipeline over files."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from rich.progress import track

from yoloserve.engines.terminal import stderr

from ..errors import RequestError, TooLarge
from ..pipeline.pipeline import Pipeline
from ..query import Query
from ..results import ImageResult

MAX_FILE_BYTES = 1 << 30
WINDOW, WINDOW_BYTES = 64, 256 << 20  # files that are read ahead


def detect_files(
    pipeline: Pipeline, files: Sequence[Path], query: Query
) -> Iterable[tuple[Path, bytes, ImageResult | RequestError]]:
    """Each file, its bytes and its result, in order. Enough are under way to fill the batches."""

    def start(path: Path) -> tuple[Path, bytes, Future[ImageResult]]:
        failed: Future[ImageResult] = Future()
        try:
            if path.stat().st_size <= MAX_FILE_BYTES:
                data = path.read_bytes()
                return path, data, pipeline.submit(data, query)
            failed.set_exception(TooLarge(f"the file is over {MAX_FILE_BYTES >> 20} MiB"))
        except OSError as error:
            failed.set_exception(RequestError(error.strerror))
        return path, b"", failed

    def results() -> Iterator[tuple[Path, bytes, ImageResult | RequestError]]:
        waiting, started = deque(files), deque[tuple[Path, bytes, Future[ImageResult]]]()
        while waiting or started:
            while (
                waiting and len(started) < WINDOW and sum(len(s[1]) for s in started) < WINDOW_BYTES
            ):
                started.append(start(waiting.popleft()))
            path, data, future = started.popleft()
            error = future.exception()
            yield path, data, error if isinstance(error, RequestError) else future.result()

    return track(results(), "Detecting", len(files), console=stderr, disable=len(files) < 2)
