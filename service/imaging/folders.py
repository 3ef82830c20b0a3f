"""Finds the pictures in a folder."""

import logging
import os
from collections.abc import Container, Iterator
from pathlib import Path

log = logging.getLogger(__name__)

SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".tif"),
    *(".tiff", ".bmp", ".gif", ".jp2", ".j2k", ".ppm", ".pgm"),
}


def images_in(folder: Path) -> list[Path]:
    return [folder.joinpath(*parts) for parts in sorted(walk_names(folder))]


def walk_images(folder: Path) -> Iterator[Path]:
    return (folder.joinpath(*parts) for parts in walk_names(folder))


def walk_names(
    folder: Path, above: tuple[str, ...] = (), suffixes: Container[str] = SUFFIXES
) -> Iterator[tuple[str, ...]]:
    """The parts of each one's path below the folder, which cost a tenth as much as a `Path`.

    In no order, and without holding their names. Links to folders are not followed.
    """
    try:
        entries = os.scandir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return
    except PermissionError as error:
        log.warning("passing over the folder %s: %s", folder, error.strerror)
        return
    with entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from walk_names(folder / entry.name, (*above, entry.name), suffixes)
            elif _is_named(entry.name, suffixes) and not _is_link_to_folder(entry):
                yield (*above, entry.name)


def _is_link_to_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and os.path.isdir(entry)


def _is_named(name: str, suffixes: Container[str]) -> bool:
    return not name.startswith(".") and name[name.rfind(".") :].lower() in suffixes
