"""Finds the pictures in a folder."""

from pathlib import Path

SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".tif"),
    *(".tiff", ".bmp", ".gif", ".jp2", ".j2k", ".ppm", ".pgm"),
}


def images_in(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in found if not path.name.startswith(".") and not path.is_dir())
