"""`track`'s work on one of several videos. It runs in a pool's helper, or in the command."""

import time
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import orjson

from yoloserve.engines.cores import available_cores

from ..errors import RequestError
from ..logs import printable
from ..pipeline.local import LocalPipeline
from ..pipeline.pipeline import Pipeline
from ..query import Query
from ..video.regions import Regions
from ..video.scene import Scene
from ..video.sources import open_file
from ..video.tracking import Tracking
from .counts import Summary
from .track_files import TrackFiles

# A video among many still gets this share of the cores: the last one may be left alone with them.
MOST_SHARES = 5
REPORT_SECONDS = 0.1
PART_BYTES = 1 << 20


class Task(NamedTuple):
    path: Path
    drawn: Path | None  # scratch files, which the command puts in their places
    mot: Path | None


class Progress(NamedTuple):
    """A video's next frames. Its last one says how it has ended."""

    summary: Summary  # so far
    # Compressed, as those of later videos wait in memory, and their helpers stop when that is full.
    packed_lines: bytes
    is_last: bool = False
    error: str | None = None

    @property
    def lines(self) -> bytes:
        return zlib.decompress(self.packed_lines)


class FilePart(NamedTuple):
    """The next bytes of a scratch file."""

    scratch: Path
    data: bytes


@dataclass(frozen=True)
class TrackEach:
    """A pool's work."""

    query: Query
    regions: Regions
    max_pixels: int
    json: bool
    videos: int  # in all

    def __call__(
        self, pipelines: Sequence[Pipeline], tasks: Iterable[Task]
    ) -> Generator[Progress, None, None]:
        (pipeline,) = pipelines
        shares = 1 if isinstance(pipeline, LocalPipeline) else min(self.videos, MOST_SHARES)
        for task in tasks:
            yield from self._track(pipeline, task, shares)

    def sending_files(
        self, pipelines: Sequence[Pipeline], tasks: Iterable[Task]
    ) -> Generator[Progress | FilePart, None, None]:
        """For a cluster's node, which need not have the folder that the command saves in."""
        for task in tasks:
            with TemporaryDirectory() as folder:
                own = {one: Path(folder, one.name) for one in (task.drawn, task.mot) if one}
                drawn, mot = (one and own[one] for one in (task.drawn, task.mot))
                for progress in self(pipelines, [Task(task.path, drawn, mot)]):
                    if progress.is_last and progress.summary.frames:
                        for scratch, path in own.items():
                            yield from _parts(scratch, path)
                    yield progress

    def _track(self, pipeline: Pipeline, task: Task, shares: int) -> Iterator[Progress]:
        """A video that is bad ends with an error's text. A file that cannot be written raises."""
        summary, named = Summary(self.regions), {"video": printable(str(task.path))}
        scene, cores = Scene(pipeline.model.labels, self.query, self.regions), available_cores()
        lines: list[bytes] = []

        def progress(is_last: bool = False, error: str | None = None) -> Progress:
            if error and self.json:
                lines.append(_line(named | {"error": printable(error)}))
            packed = zlib.compress(b"".join(lines), 1)
            lines.clear()
            return Progress(summary.copy(), packed, is_last, error)

        try:
            video = open_file(str(task.path), self.max_pixels)
        except (RequestError, OSError) as error:
            cause = f"{task.path}: {error.strerror}" if isinstance(error, OSError) else str(error)
            yield progress(is_last=True, error=cause)
            return
        tracking = Tracking(pipeline, video, scene, lambda: shares, pictures=bool(task.drawn))
        bad_end, due = None, 0.0
        with ExitStack() as stack:
            tracked = stack.enter_context(closing(tracking.run()))
            try:
                first = next(tracked)
                mot = stack.enter_context(task.mot.open("wb")) if task.mot else None
                files = TrackFiles(video, scene, task.drawn, mot, max(1, cores // shares))
                stack.enter_context(files)
                for show, result in chain([first], tracked):
                    summary.add(result)
                    files.add(show, result)
                    if self.json:
                        lines.append(_line(named | result.to_json()))
                    if time.monotonic() >= due:
                        yield progress()
                        due = time.monotonic() + REPORT_SECONDS
            except RequestError as error:
                bad_end = str(error)
        yield progress(is_last=True, error=bad_end)


def _parts(scratch: Path, path: Path) -> Iterator[FilePart]:
    with path.open("rb") as file:
        yield FilePart(scratch, file.read(PART_BYTES))  # even if it is empty
        while data := file.read(PART_BYTES):
            yield FilePart(scratch, data)


def _line(body: object) -> bytes:
    return orjson.dumps(body, option=orjson.OPT_APPEND_NEWLINE)
