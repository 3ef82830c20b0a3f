"""The Hopper kernel's tiles, and its call for a step."""

from collections.abc import Callable
from typing import NamedTuple

from yoloserve.plugins.cuda import Gpu
from yoloserve.plugins.cuda.kernels import blocks

from ..arguments import BoxMap, Call, Map, Pointer, Struct, WindowMap
from ..planner.steps import Chain, Convolution, FeatureMap, Step, round_up
from ..tiles import channel_multiple
from ..weights import Constants
from .matrices import later_values, width
from .source import ACTIVATIONS

KERNEL = "hopper"
CAPABILITY = (9, 0)
SHARED_MEMORY = 228 << 10  # of a multiprocessor. CUDA takes 1 KiB of it for each block.
OVERHEAD = 1024 + 256  # of a block's shared memory, for alignment and the barriers
MOST_STAGES = 12
# With this many groups, an even share of the registers is too few. The copying thread then gets a
# whole group of its own, which hands most of its share to the others. Each ends with this many.
GROUP_REGISTERS = {3: 160, 4: 112}
MOST_REACH, MOST_STRIDE = 127, 8  # of a window that the copy engine takes


class HopperTile(NamedTuple):
    groups: int  # of 64 pixels each
    columns: int
    blocks_per_sm: int
    multiprocessors: int
    depth: int  # channels of each cell in a stage
    shifts: int  # a window's cells that share one copy of their pixels: see convolution.cu


def candidates(step: Step, gpu: Gpu) -> list[HopperTile]:
    if gpu.capability != CAPABILITY or not isinstance(step, Chain) or not _suits(step):
        return []
    filters = width(step.output)
    if len(step.links) > 1:
        shapes = [
            (4, filters, 1),
            (3, filters, 1),
            (2, filters, 2),
            (1, filters, 2),
            (1, filters, 3),
        ]
    else:
        shapes = [(3, 256, 1), (2, 256, 1), (4, 128, 1), (3, 128, 1), (2, 128, 2)]
        shapes += [(1, 128, 2), (1, 64, 2), (1, 32, 2)]  # for a few images
    tiles = (
        HopperTile(groups, min(columns, filters), per_sm, gpu.multiprocessors, depth, shifts)
        for groups, columns, per_sm in shapes
        for depth, shifts in _stage_shapes(step)
    )
    return [tile for tile in dict.fromkeys(tiles) if _stages(step, tile) >= 2]


def _suits(step: Chain) -> bool:
    first, window = step.links[0], step.links[0].window
    reach = max(window.height * window.dilation_y, window.width * window.dilation_x)
    return (
        not first.source.is_input
        and max(reach, window.pad_top, window.pad_left) <= MOST_REACH
        and max(window.stride_y, window.stride_x) <= MOST_STRIDE
        and all(link.activation.kind in ACTIVATIONS for link in step.links)
        and all(_has_epilogue(link, first.source.is_int8) for link in step.links)
    )


def _has_epilogue(link: Convolution, is_int8: bool) -> bool:
    """fp16.cuh knows only FP16 maps. int8.cuh reads only INT8 ones, and writes either."""
    read = [one for one in (link.source, link.shortcut) if one]
    return all(one.is_int8 == is_int8 for one in read) and (is_int8 or not link.output.is_int8)


def _stage_shapes(step: Chain) -> list[tuple[int, int]]:
    """Each is a depth, and the shifts. With those a stage is larger, so half the depth may win."""
    first, window, depth = step.links[0], step.links[0].window, _depth(step)
    across = (window.width, window.stride_x, window.dilation_x, window.pad_left)
    if across != (3, 1, 1, 1) or first.source.width != first.output.width:
        return [(depth, 1)]
    return [(depth, 3), (max(depth // 2, min(depth, 64 // _value_bytes(step))), 3)]


def _depth(step: Chain) -> int:
    """Past a map's last channel the copy engine gives zeros, but they cost as much as values."""
    source = step.links[0].source
    depths = (128, 64, 32) if source.is_int8 else (64, 32, 16)
    most = 1.25 * round_up(source.channels, channel_multiple(step.links[0]))
    return next(depth for depth in depths if round_up(source.channels, depth) <= most)


def _value_bytes(step: Chain) -> int:
    return step.links[0].source.value_bytes


def _stage_bytes(step: Chain, tile: HopperTile) -> int:
    row_bytes = _value_bytes(step) * tile.depth
    cell_bytes = round_up((64 * tile.groups + tile.shifts - 1) * row_bytes, 1024)
    return cell_bytes + tile.shifts * tile.columns * row_bytes


def _matrix_bytes(step: Chain) -> int:
    return _value_bytes(step) * later_values(step)


def _stages(step: Chain, tile: HopperTile) -> int:
    room = SHARED_MEMORY // tile.blocks_per_sm - 1024 - OVERHEAD - _matrix_bytes(step)
    return min(MOST_STAGES, room // _stage_bytes(step, tile))


def call(
    step: Chain,
    constants: list[Constants],
    tile: HopperTile,
    images: int,
    map_of: Callable[[FeatureMap | None], Map],
) -> Call:
    first, depth, stages = step.links[0], tile.depth, _stages(step, tile)
    source, output, window = map_of(first.source), first.output, first.window
    line = output.width + tile.shifts // 2
    rows = images * output.height * line
    cell_values = round_up(first.source.channels, channel_multiple(first))
    column_tiles = blocks(output.channels, tile.columns)
    tiles = blocks(rows, 64 * tile.groups) * column_tiles
    geometry = [rows, output.height, line, *window]
    geometry += [blocks(source.channels, depth), cell_values, column_tiles, tiles]

    layers: list[int | Pointer] = []
    for link, own in zip(step.links, constants, strict=True):
        assert own.bias is not None
        layers.append(own.bias)
        for used in map(
            map_of, (link.output if link.is_stored else None, link.shortcut, link.joined)
        ):
            layers += [used.data, used.pitch, used.channels]
        if first.source.is_int8:
            layers += [one or own.bias for one in (own.scales, own.shortcut_factors, own.factors)]

    registers = GROUP_REGISTERS.get(tile.groups, 0)
    return Call(
        kernel=KERNEL,
        arguments={
            "source": _source_map(first, source, images, line, tile),
            "weights": _weight_map(first, constants[0].weights, cell_values, tile),
            "geometry": Struct(tuple(geometry)),
            "layers": Struct(tuple(layers)),
            "matrices": constants[0].later_matrices or constants[0].weights,
            "matrix_bytes": _matrix_bytes(step),
        },
        constants={
            "VALUE_BYTES": _value_bytes(step),
            "GROUPS": tile.groups,
            "DEPTH": depth,
            "SHIFTS": tile.shifts,
            "STAGES": stages,
            "THREADS": 128 * tile.groups + (128 if registers else 32),
            "GROUP_REGISTERS": registers,
            # One instruction's sums must fit the registers that a thread starts with.
            "WIDEST": min(tile.columns, 128) if registers else tile.columns,
            "BLOCKS_PER_SM": tile.blocks_per_sm,
            "SHARED_BYTES": OVERHEAD + _matrix_bytes(step) + stages * _stage_bytes(step, tile),
            "CHAIN": tuple(step.describe(link, tile.columns, width) for link in step.links),
        },
        blocks=min(tiles, tile.multiprocessors * tile.blocks_per_sm),
    )


def _source_map(
    first: Convolution, source: Map, images: int, line: int, tile: HopperTile
) -> WindowMap:
    window, output, pixel_bytes = (
        first.window,
        first.output,
        first.source.value_bytes * source.pitch,
    )
    return WindowMap(
        data=source.data,
        sizes=(source.channels, source.width, source.height, images),
        strides=(
            pixel_bytes,
            pixel_bytes * source.width,
            pixel_bytes * source.width * source.height,
        ),
        first_corner=(-window.pad_left, -window.pad_top),
        last_corner=(
            (line - 1) * window.stride_x - window.pad_left - (source.width - 1),
            (output.height - 1) * window.stride_y - window.pad_top - (source.height - 1),
        ),
        steps=(window.stride_x, window.stride_y),
        channels=tile.depth,
        pixels=64 * tile.groups + tile.shifts - 1,
    )


def _weight_map(first: Convolution, weights: Pointer, cell_values: int, tile: HopperTile) -> BoxMap:
    """Its three middle dimensions put each 32 filters in the order of `matrices.ORDER`."""
    values = first.window.height * first.window.width * cell_values
    filter_bytes = first.source.value_bytes * values
    return BoxMap(
        data=weights,
        sizes=(values, 2, 4, 4, blocks(first.output.channels, 32)),
        strides=(filter_bytes, 8 * filter_bytes, 2 * filter_bytes, 32 * filter_bytes),
        box=(tile.depth, 2, 4, 4, tile.columns // 32),
    )
