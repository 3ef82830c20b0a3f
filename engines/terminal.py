"""Standard error, for progress. Rich can nest its displays only within one console."""

from rich.console import Console

stderr = Console(stderr=True)
