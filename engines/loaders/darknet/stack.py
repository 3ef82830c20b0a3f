"""The state that builds up while a cfg's layers are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from yoloserve.plugins.graphs import Writer

from ...graph.outputs import Head
from .activations import ACTIVATIONS
from .cfg import Section
from .weights import Claim


@dataclass(frozen=True)
class FeatureMap:
    """A layer's output."""

    name: str
    channels: int
    height: int
    width: int
    parameters: Sequence[str] = ()  # a convolution's kernel and bias
    kernel_shape: tuple[int, ...] = ()

    def named(self, name: str) -> "FeatureMap":
        return replace(self, name=name)

    def __str__(self) -> str:
        return f"{self.width} x {self.height} x {self.channels}"


class Stack:
    def __init__(self, image: FeatureMap) -> None:
        self.image = image
        self.graph = Writer([image.name])
        self.layers: list[FeatureMap] = []
        self.claims: list[Claim] = []
        self.heads: list[Head] = []
        self.bytes_per_class = 0  # to tell which number of classes a wrong weights file is for

    @property
    def previous(self) -> FeatureMap:
        return self.layers[-1] if self.layers else self.image

    def sources(self, section: Section, key: str) -> list[FeatureMap]:
        found = []
        for index in map(int, section.numbers(key)):
            if not -len(self.layers) <= index < len(self.layers):
                problem = f"`{key}` names layer {index}, but this is layer {len(self.layers)}"
                raise section.error(problem, key)
            found.append(self.layers[index])
        return found

    def claim(
        self, count: int, arrays: int, convert: Callable[[np.ndarray], Sequence[np.ndarray]]
    ) -> Sequence[str]:
        """Names for the `arrays` constants that will be made of the next `count` weights."""
        names = [self.graph.name("weight") for _ in range(arrays)]
        self.claims.append(Claim(count, names, convert))
        return names

    def activate(self, section: Section, x: str, default: str = "linear") -> str:
        return ACTIVATIONS[section.word("activation", default, ACTIVATIONS)](self.graph, x)
