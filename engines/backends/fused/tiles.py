"""The ways to cut a step's work into blocks. The tuner times them, and takes the fastest."""

from typing import NamedTuple

from .planner.steps import Attend, Chain, Convolution, Decode, FeatureMap, Step

SMALLEST = 16  # rows, columns or depth of a product on the tensor cores
SMALLEST_INT8 = 32  # its depth in INT8


class Tile(NamedTuple):
    rows: int  # pixels
    columns: int  # filters, or channels
    warps: int
    depth: int = 0  # values of each window that a convolution multiplies at a time
    stages: int = 1  # how many such pieces are on their way from memory


def block_width(feature_map: FeatureMap) -> int:
    """The channels of a block that holds all of a map's. It can be the next product's depth."""
    least = SMALLEST_INT8 if feature_map.is_int8 else SMALLEST
    return max(least, 1 << (feature_map.channels - 1).bit_length())


def channel_multiple(convolution: Convolution) -> int:
    """What the weights of each cell are padded to a multiple of. No tile's depth overruns them."""
    return 32 if convolution.source.is_input else min(32, block_width(convolution.source))


def candidates(step: Step) -> list[Tile]:
    """The first is fair anywhere, and fits the shared memory of every GPU."""
    if isinstance(step, Attend):
        columns = max(SMALLEST, 1 << (step.value_channels - 1).bit_length())
        shapes = [(64, 4, 64, 2), (64, 4, 64, 3), (128, 8, 64, 3)]
        return [Tile(rows, columns, *rest) for rows, *rest in shapes]
    if isinstance(step, Decode):  # a block has all of a cell's classes
        columns = block_width(step.levels[0].classes)
        heights = (max(1, values // max(columns, 64)) for values in (2048, 4096))
        return [Tile(rows, columns, warps=4) for rows in dict.fromkeys(heights)]
    if not isinstance(step, Chain):
        columns = min(64, block_width(step.output))
        return [Tile(1024 // columns, columns, warps=4), Tile(4096 // columns, columns, warps=4)]
    first = step.links[0]
    filters, depth = block_width(first.output), channel_multiple(first)
    if first.source.is_input:
        columns = min(filters, 128)
        return [
            Tile(128, columns, 4, depth),
            Tile(256, columns, 4, depth),
            Tile(64, columns, 4, depth),
        ]
    padded = first.source.padded_channels
    # What suits the memory is a depth in bytes, so INT8 takes twice the values.
    short = 64 // first.source.value_bytes
    depth = max(depth, *(size if padded % size == 0 else 0 for size in (short, 2 * short)))
    if len(step.links) > 1:
        tiles = _for_chain(filters, depth, short)
    else:
        tiles = _for_one(filters, depth, short, padded)
    # More stages than pieces would only take shared memory from other blocks.
    pieces = first.window.height * first.window.width * -(-padded // depth)
    return list(dict.fromkeys(t._replace(stages=min(t.stages, pieces + 1)) for t in tiles))


def _for_chain(filters: int, depth: int, short: int) -> list[Tile]:
    """A block has all the filters."""
    return [
        Tile(64, filters, 4, depth, 3),
        Tile(64, filters, 4, depth, 5),
        Tile(128, filters, 4, depth, 3),
        Tile(128, filters, 4, min(depth, short), 4),
        Tile(128, filters, 8, depth, 3),
        Tile(256, filters, 8, depth, 3),
    ]


def _for_one(filters: int, depth: int, short: int, channels: int) -> list[Tile]:
    tiles = [
        Tile(128, min(filters, 128), 4, min(depth, short), 4),
        Tile(128, min(filters, 128), 4, depth, 3),
        Tile(128, min(filters, 128), 8, depth, 3),
        Tile(64, min(filters, 128), 4, depth, 2),
        Tile(64, min(filters, 128), 4, depth, 4),
        Tile(64, min(filters, 64), 4, depth, 4),
    ]
    if filters >= 256:
        tiles += [Tile(128, 256, 8, depth, 3), Tile(128, 256, 8, depth, 4)]
    if channels % (deep := 4 * short) == 0:
        # For one image, whose few blocks each wait for a long row of weights.
        tiles += [Tile(64, min(filters, 64), 4, deep, 5), Tile(64, min(filters, 32), 4, deep, 6)]
    return tiles
