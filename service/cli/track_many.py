"""`track` on several videos, or on folders of them. Each has its own tracks and counts."""

import logging
import os
import sys
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

from ..errors import BadOption
from ..imaging.folders import walk_names
from ..pool.pool import Pool
from ..video.addresses import is_address
from . import kinds, signals
from .counts import Summary, print_by_video
from .files import progress_bar
from .saver import Saver, Target
from .track_task import FilePart, Progress, Task, TrackEach

log = logging.getLogger(__name__)

SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".3gp", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".mxf", ".dv", ".dav", ".y4m", ".ivf"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
}


class ManyVideos:
    def __init__(self, sources: Sequence[str], save: Path | None, save_mot: Path | None) -> None:
        """`save` and `save_mot` are folders. Videos below `save` are taken for earlier results."""
        if any(not os.path.exists(one) and (one == "-" or is_address(one)) for one in sources):
            raise BadOption("only files and folders can be tracked together; give a stream alone")
        for option, folder in (("--save", save), ("--save-mot", save_mot)):
            if folder and folder.suffix.lower() in {*SUFFIXES, ".txt"} and not folder.is_dir():
                raise BadOption(f"with several videos, {option} names a folder, and not {folder}")
        given = list(map(Path, sources))
        found = chain.from_iterable(_videos_in(source, save) for source in given)
        self.paths = list({os.path.abspath(path): path for path in found}.values())
        self._targets = [
            (
                Target("--save", save / f"{name}.mp4", kinds.our_video) if save else None,
                Target("--save-mot", save_mot / f"{name}.txt") if save_mot else None,
            )
            for name in _names_of(self.paths, given)
        ]

    def check(self, saver: Saver) -> None:
        saver.protect(self.paths)
        for target in filter(None, chain.from_iterable(self._targets)):
            saver.check(target)

    def track(self, pool: Pool, work: TrackEach, saver: Saver, is_remote: bool) -> bool:
        """Whether all were whole. After a signal, only the finished videos' files are saved."""
        unfinished = deque[ExitStack]()  # for each video that is handed out, its scratch files
        summaries: dict[Path, Summary] = {}

        def tasks() -> Iterator[Task]:
            for path, targets in zip(self.paths, self._targets, strict=True):
                unfinished.append(files := ExitStack())
                scratch = [files.enter_context(saver.scratch(t)) if t else None for t in targets]
                yield Task(path, *scratch)

        with ExitStack() as stack:
            stack.enter_context(signals.deferred())
            if not work.json:
                stack.callback(print_by_video, summaries)
            stack.callback(_discard, unfinished)
            stack.callback(pool.close)  # first, so that no helper writes a scratch file anew
            is_shown = not (work.json and sys.stdout.isatty())
            advance = stack.enter_context(progress_bar(len(self.paths), is_shown, "Tracking"))
            arrivals: Generator[Sequence[Progress | FilePart], None, None]
            if is_remote:  # which is silent for as long as a video takes
                arrivals = signals.until_stopped(pool.map(work.sending_files, tasks(), chunk=1))
            else:
                arrivals = pool.map(work, tasks(), chunk=1)
            stack.enter_context(closing(arrivals))
            finished, all_are_whole = 0, True
            for progress in signals.while_running(chain.from_iterable(arrivals)):
                if isinstance(progress, FilePart):
                    with progress.scratch.open("ab") as file:
                        file.write(progress.data)
                    continue
                summaries[self.paths[finished]] = progress.summary
                sys.stdout.buffer.write(progress.lines)
                sys.stdout.buffer.flush()
                if progress.error:
                    log.error("%s", progress.error)
                    all_are_whole = False
                if progress.is_last:
                    files, finished = unfinished.popleft(), finished + 1
                    if progress.summary.frames:
                        files.close()
                    else:
                        _discard([files])
                    advance(1)
        return all_are_whole


def _videos_in(source: Path, results: Path | None) -> list[Path]:
    if not source.is_dir():
        return [source]
    paths = [source.joinpath(*parts) for parts in sorted(walk_names(source, suffixes=SUFFIXES))]
    if results and source.resolve() in results.resolve().parents:
        paths = [path for path in paths if results.resolve() not in path.resolve().parents]
    if not paths:
        raise BadOption(
            f"the folder {source} holds no videos. Name a row of pictures as {source}/%04d.jpg"
        )
    return paths


def _names_of(paths: Sequence[Path], sources: Sequence[Path]) -> list[Path]:
    """Below the folder that holds all the sources. `a.avi` beside `a.mkv` keeps its suffix."""
    root = os.path.commonpath(
        [os.path.abspath(source if source.is_dir() else source.parent) for source in sources]
    )
    whole = [Path(os.path.relpath(path, root)) for path in paths]
    stems = [name.with_suffix("") for name in whole]
    uses = Counter(str(name).casefold() for name in [*stems, *whole])
    return [
        stem if uses[str(stem).casefold()] == 1 else name
        for name, stem in zip(whole, stems, strict=True)
    ]


class _Discarded(Exception):
    pass


def _discard(scratch_files: Sequence[ExitStack]) -> None:
    """A `Saver` keeps a scratch file unless its block ends in an error."""
    for files in scratch_files:
        with suppress(_Discarded), files:
            raise _Discarded
