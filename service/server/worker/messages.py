"""What a replica and the worker send each other. A channel is for one model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

Method = Literal["open", "submit", "draw", "describe", "cancel"]


@dataclass(frozen=True)
class ModelFiles:
    """The argument of `open`, which is a channel's first call. The files last until its answer."""

    name: str
    labels: tuple[str, ...]
    digest: str
    files: tuple[Path, ...] = field(compare=False)  # each replica has copies of its own


class Call(NamedTuple):
    number: int  # for `cancel`, that of the call to cancel
    method: Method
    arguments: tuple[Any, ...] = ()


class Answer(NamedTuple):
    number: int
    result: Any
    error: Exception | None = None
