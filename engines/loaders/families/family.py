"""What a family is, and the nodes that several of them need."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from yoloserve.plugins.graphs import Writer

from ...conventions import Input, Suppression
from ...graph.outputs import DecodedBoxes
from .file import ForeignFile, Reading


@dataclass(frozen=True)
class Description:
    input: Input
    reading: Reading  # of the file's outputs
    suppression: Suppression
    heads: Reading | None = None  # of the raw maps, if `reading` is not of every prediction
    uses_cfg: bool = False


@dataclass(frozen=True)
class Family:
    name: str
    layout: str  # in words. Of families with the same, --family may overrule the file's signs
    fits: Callable[[ForeignFile], bool]  # the shapes allow it
    is_certain: Callable[[ForeignFile], bool]  # of a file that fits: its metadata or graph say so
    describe: Callable[[ForeignFile], Description]


def write_corners(graph: Writer, centred: str) -> str:
    """From N x predictions x 4 of centre, width and height."""
    centre, half = (
        graph.slice(centred, 2, 0, 2),
        graph.op("Mul", graph.slice(centred, 2, 2, 4), 0.5),
    )
    return graph.op("Concat", graph.op("Sub", centre, half), graph.op("Add", centre, half), axis=2)


def in_pixels(
    file: ForeignFile, graph: Writer, corners: str, scores: str, output: DecodedBoxes
) -> Reading:
    """For N x predictions x 4 corners in the input's pixels, and N x predictions x classes."""
    sides = np.array([file.width, file.height] * 2, np.float32)
    graph.op("Unsqueeze", graph.op("Div", corners, sides), [2], out="boxes")
    graph.op("Identity", scores, out="confs")
    return Reading(graph, output)


def write_scores(graph: Writer, rows: str, classes: int) -> str:
    """From rows of a box, its objectness and each class's probability."""
    return graph.op("Mul", graph.slice(rows, 2, 4, 5), graph.slice(rows, 2, 5, 5 + classes))
