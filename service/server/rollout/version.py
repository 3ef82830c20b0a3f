import hashlib
from dataclasses import dataclass
from functools import cached_property

from pydantic import TypeAdapter


@dataclass(frozen=True)
class Version:
    """One state of one model."""

    name: str
    files: tuple[tuple[str, str], ...]  # the name and SHA-256 of each of the `Model`'s files
    labels: tuple[str, ...]
    sha256: str  # of the file that users take for the model: the weights, ONNX or engine file
    calibrated_from: "Version | None" = None  # if `files` are the INT8 form of the user's

    @property
    def as_given(self) -> "Version":
        return self.calibrated_from or self

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(ascii(self).encode()).hexdigest()


VERSIONS = TypeAdapter(tuple[Version, ...])  # to and from JSON
