"""What a replica and the worker send each other. A channel is for one model."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ...imaging.tiling import Window
from ...query import Query
from ...results import Detections

Method = Literal["open", "put_jpeg", "put_picture", "describe", "cancel"]


class Call(NamedTuple):
    number: int  # for `cancel`, that of the call to cancel
    method: Method
    arguments: tuple[Any, ...] = ()


class Answer(NamedTuple):
    number: int
    result: Any
    error: BaseException | None = None


@dataclass(frozen=True)
class ModelFiles:
    """The argument of `open`, which is a channel's first call. The files last until its answer."""

    name: str
    labels: tuple[str, ...]
    digest: str
    files: tuple[Path, ...] = field(compare=False)  # each replica has copies of its own


class JobSoFar(NamedTuple):
    """The first argument of a `put`."""

    request: Hashable
    query: Query
    submitted: float  # the processes of a machine share their clock
    seconds: dict[str, float]


class Detected(NamedTuple):
    """The result of a `put`. That of a JPEG is None if the GPU's decoder has refused it."""

    windows: list[Window]
    detections: dict[int, Detections]
    seconds: dict[str, float]
