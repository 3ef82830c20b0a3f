"""Standard error, for progress. Rich can nest its displays only within one console."""

from collections.abc import Collection, Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")

stderr = Console(stderr=True)


def progress(items: Collection[Item], description: str) -> Iterable[Item]:
    """The items, with a bar that shows how many have been taken."""
    return track(items, description, len(items), console=stderr)
