"""A row of numbered pictures, such as `%04d.jpg`. FFmpeg alone stops at a missing number."""

import glob
import os
import re
from contextlib import ExitStack
from tempfile import TemporaryDirectory

_PATTERN = re.compile(r"((?:[^%]|%%)*)(%\d*d)((?:[^%]|%%)*)")


def numbered_files(pattern: str) -> dict[int, str]:
    """In the order of their numbers. Empty if it is no such pattern."""
    if os.path.exists(pattern) or not (parts := _PATTERN.fullmatch(pattern)):
        return {}
    before, after = (parts[index].replace("%%", "%") for index in (1, 3))
    width, files = int(parts[2][1:-1] or 0), {}
    for path in glob.iglob(f"{glob.escape(before)}[0-9]*{glob.escape(after)}"):
        digits = path[len(before) : len(path) - len(after)]
        if digits.isdecimal() and digits == str(int(digits)).zfill(width):
            files[int(digits)] = path
    return dict(sorted(files.items()))


def without_empty(files: dict[int, str]) -> tuple[dict[int, str], str | None]:
    """And words on those left out, if any. FFmpeg takes an empty file for the row's end."""
    kept = {number: path for number, path in files.items() if os.path.getsize(path)}
    empty = [path for number, path in files.items() if number not in kept]
    if len(empty) > 1:
        return kept, f"{empty[0]} and {len(empty) - 1} more are empty"
    return kept, f"{empty[0]} is empty" if empty else None


def without_gaps(pattern: str, files: dict[int, str], held: ExitStack) -> tuple[str, int]:
    """A pattern by which FFmpeg reads them all while `held` is open, and its first number."""
    first, last = min(files), max(files)
    if last - first + 1 == len(files) and last < 2**31:  # FFmpeg's numbers have 32 bits
        return pattern, first
    folder = held.enter_context(TemporaryDirectory(prefix="yoloserve-"))
    suffix = os.path.splitext(pattern)[1]
    for number, path in enumerate(files.values()):
        os.symlink(os.path.abspath(path), os.path.join(folder, f"{number}{suffix}"))
    return os.path.join(folder.replace("%", "%%"), f"%d{suffix}"), 0
