"""Where Darknet keeps things.

darknet/                 the Darknet folder: training ran here, so paths count from it
  backup/net_best.weights
  cfg/net.cfg
  data/obj.data, obj.names, test.txt
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath


def darknet_folder(file: Path) -> Path:
    """The folder above the `backup`, `cfg` or `data` that the file lies in, or else its own."""
    folder = Path(os.path.abspath(file)).parent
    if re.fullmatch(r"backups?([-_].*)?|cfg|data", folder.name.lower()):
        return folder.parent
    if folder.parent.name.lower() in ("backup", "cfg"):  # a sub-folder for each project
        return folder.parent.parent
    return folder


def starting_points(file: Path) -> list[Path]:
    """The folders that a path in a `.data` or list file may count from, likeliest first."""
    near = Path(os.path.abspath(file)).parents[:4]
    return list(dict.fromkeys([darknet_folder(file), *near, Path.cwd()]))


def locate(written: str, file: Path) -> Path | None:
    """What a path in a `.data` or list file stands for, if that is there."""
    return next(filter(os.path.exists, possible_places(written, file)), None)


def possible_places(written: str, file: Path) -> list[Path]:
    """What a path in a `.data` or list file may stand for, likeliest first.

    Training often ran on another machine. So `/content/darknet/data/obj.names` is also looked for
    as `darknet/data/obj.names`, `data/obj.names` and `obj.names`, close to the file.
    """
    path = PurePosixPath(written.replace("\\", "/"))
    tails = [PurePosixPath(*path.parts[start:]) for start in range(1, len(path.parts))]
    places = [folder / path for folder in starting_points(file)]
    places += [folder / tail for tail in tails for folder in (darknet_folder(file), file.parent)]
    return list(dict.fromkeys(Path(os.path.abspath(place)) for place in places))


def usual_places(darknet: Path) -> list[Path]:
    """Where a Darknet folder has its cfg, `.data` and names files."""
    inside = [path for path in _subfolders(darknet) if path.name.lower() in ("cfg", "data")]
    return [darknet, *inside, *(path for folder in inside for path in _subfolders(folder))]


def project_places(weights: Path) -> list[Path]:
    """For weights in `backup`: the folders beside it that have a `.data` file, and their `cfg`."""
    darknet = darknet_folder(weights)
    if darknet == Path(os.path.abspath(weights)).parent:
        return []
    projects = [folder for folder in _subfolders(darknet) if files_in([folder], ".data")]
    return [place for folder in projects for place in (folder, folder / "cfg")]


def files_in(folders: Iterable[Path], *suffixes: str) -> list[Path]:
    """Each folder's files, in counting order: `net_9000` comes before `net_10000`."""
    found: list[Path] = []
    for folder in dict.fromkeys(folders):
        entries = (entry for entry in _entries(folder) if entry.name.lower().endswith(suffixes))
        found += sorted((Path(entry) for entry in entries if entry.is_file()), key=counting_order)
    return found


def counting_order(file: Path) -> tuple[str, int]:
    numbered = re.fullmatch(r"(.*_)(\d{1,18})", file.stem)
    return (numbered[1], int(numbered[2])) if numbered else (file.stem, 0)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in _entries(folder) if entry.is_dir())


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Hidden ones are left out: copies under way, and a ConfigMap's own folders."""
    with suppress(OSError), os.scandir(folder) as entries:  # a folder nearby may be someone else's
        return [entry for entry in entries if not entry.name.startswith(".")]
    return []
