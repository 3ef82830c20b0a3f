"""From a step and a tile to the call of a kernel."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from yoloserve.plugins.cuda.kernels import blocks

from .arguments import Aligned, AlignedBytes, Call, Element, Layer, Level, Map, Pointer
from .hopper import calls as hopper
from .planner.arena import place_maps
from .planner.steps import (
    Attend,
    Chain,
    Combine,
    Decode,
    FeatureMap,
    MapStep,
    Plan,
    Rearrange,
    Slide,
)
from .tiles import Tile, block_width
from .weights import Constants, Weights

UNUSED = Map(Pointer("arena", 0), Aligned(0), Aligned(0), 0, 0)


def flatten(value: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The arguments in nested tuples, in order, each with the indices that lead to it."""
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from flatten(item, (*path, index))
    else:
        yield path, value


class Layout:
    """A plan with its memory, for one batch size."""

    def __init__(self, plan: Plan, weights: Weights, batch: int) -> None:
        self.plan = plan
        self.arena = place_maps(plan, batch)
        self._weights = weights

    def call(self, index: int, tile: Tile | hopper.HopperTile, images: range) -> Call:
        """The call that runs one step on those images of the batch."""
        step, constants = self.plan.steps[index], self._weights.by_step[index]
        if isinstance(tile, hopper.HopperTile):
            assert isinstance(step, Chain)
            map_of = partial(self._map, images=images)
            return hopper.call(step, constants, tile, len(images), map_of)
        match step:
            case Chain():
                return self._convolution(step, constants, tile, images)
            case Slide():
                return self._slide(step, constants, tile, images)
            case Combine():
                return self._combine(step, constants, tile, images)
            case Rearrange():
                return self._rearrange(step, constants, tile, images)
            case Attend():
                return self._attend(step, tile, images)
            case Decode():
                return self._decode(step, tile, images)

    def _convolution(
        self, step: Chain, constants: list[Constants], tile: Tile, images: range
    ) -> Call:
        first, layers = step.links[0], []
        for link, own in zip(step.links, constants, strict=True):
            assert own.bias is not None
            layer = Layer(
                weights=own.weights,
                bias=own.bias,
                output=self._map(link.output, images, has_memory=link.is_stored),
                shortcut=self._map(link.shortcut, images),
                joined=self._map(link.joined, images),
                joined_weights=own.joined_weights or own.weights,
                scales=own.scales or own.bias,
                shortcut_factors=own.shortcut_factors or own.bias,
                factors=own.factors or own.bias,
            )
            layers.append(layer)
        arguments = {"source": self._map(first.source, images), "layers": tuple(layers)}
        fixed = {
            "WINDOW": first.window,
            "CHAIN": tuple(step.describe(link, tile.columns, block_width) for link in step.links),
            "PLANES": first.source.channels if first.source.is_input else 0,
            "IS_POINTWISE": first.is_pointwise,
            "IS_RAGGED": first.source.padded_channels % tile.depth != 0,
            "DEPTH": tile.depth,
        }
        return _call("convolution", step, tile, images, arguments, fixed)

    def _slide(self, step: Slide, constants: list[Constants], tile: Tile, images: range) -> Call:
        arguments = {
            "source": self._map(step.source, images),
            "output": self._map(step.output, images),
            "weights": constants[0].weights,
        }
        fixed = {"WINDOW": step.window, "KIND": step.kind, "ACTIVATION": step.activation}
        return _call("slide", step, tile, images, arguments, fixed | {"COLUMNS": tile.columns})

    def _combine(
        self, step: Combine, constants: list[Constants], tile: Tile, images: range
    ) -> Call:
        output, operands, spreads = self._map(step.output, images), [], []
        for operand in step.operands:
            if isinstance(operand, FeatureMap):
                operands.append(self._map(operand, images))
                spreads.append("channel" if operand.channels < step.output.channels else "none")
            else:
                operands.append(Map(constants[0].weights, output.channels, output.channels, 1, 1))
                spreads.append("image")
        arguments = {"operands": tuple(operands), "output": output}
        fixed = {
            "OPERATOR": step.operator,
            "SPREADS": tuple(spreads),
            "ACTIVATION": step.activation,
            "COLUMNS": tile.columns,
        }
        return _call("combine", step, tile, images, arguments, fixed)

    def _rearrange(
        self, step: Rearrange, constants: list[Constants], tile: Tile, images: range
    ) -> Call:
        arguments = {
            "source": self._map(step.source, images).data,
            "image_step": step.source.image_bytes // step.source.value_bytes,
            "table": constants[0].weights,
            "output": self._map(step.output, images),
        }
        fixed = {"DEPTH": len(step.places), "COLUMNS": tile.columns}
        return _call("rearrange", step, tile, images, arguments, fixed)

    def _attend(self, step: Attend, tile: Tile, images: range) -> Call:
        length = step.output.height * step.output.width // step.areas
        arguments = {
            "source": self._map(step.source, images),
            "shortcut": self._map(step.shortcut, images),
            "output": self._map(step.output, images),
            "length": length,
        }
        fixed = {
            "HEADS": step.heads,
            "KEY_CHANNELS": step.key_channels,
            "VALUE_CHANNELS": step.value_channels,
            "SCALE": step.scale,
            "COLUMNS": tile.columns,
            "DEPTH": tile.depth,
        }
        count = len(images) * step.areas * step.heads * blocks(length, tile.rows)
        return Call("attend", arguments, fixed | _settings(tile), count)

    def _decode(self, step: Decode, tile: Tile, images: range) -> Call:
        assert images.start == 0  # the last step is never an early one
        image_blocks = sum(blocks(area, tile.rows) for area in step.areas)
        levels = (Level(*(self._map(one, images) for one in level)) for level in step.levels)
        arguments = {
            "levels": tuple(levels),
            "predictions": Pointer("predictions", 0, "fp32"),
            "count": sum(step.areas),
            "image_blocks": image_blocks,
        }
        fixed = {
            "KIND": step.kind,
            "CLASSES": step.classes,
            "BINS": step.levels[0].boxes.channels // 4,
            "COLUMNS": tile.columns,
        }
        return Call("decode", arguments, fixed | _settings(tile), len(images) * image_blocks)

    def _map(self, source: FeatureMap | None, images: range, has_memory: bool = True) -> Map:
        if source is None:
            return UNUSED
        element: Element = "i8" if source.is_int8 else "fp16"
        if source.is_input:
            data = Pointer("input", images.start * source.image_bytes)
        else:
            offset = self.arena.offset(source, images.start) if has_memory else 0
            data = Pointer("arena", offset, element)
        aligned = AlignedBytes if source.is_int8 else Aligned
        pitch, channels = aligned(source.root.padded_channels), aligned(source.padded_channels)
        return Map(data, pitch, channels, source.height, source.width)


def _settings(tile: Tile) -> dict[str, int]:
    return {"ROWS": tile.rows, "num_warps": tile.warps, "num_stages": tile.stages}


def _call(
    kernel: str, step: MapStep, tile: Tile, images: range, arguments: dict, fixed: dict
) -> Call:
    """Of a kernel that has a block for each tile of the output."""
    pixels = len(images) * step.output.height * step.output.width
    return Call(
        kernel,
        arguments | {"pixels": pixels},
        fixed | _settings(tile),
        blocks=blocks(pixels, tile.rows) * blocks(step.output.padded_channels, tile.columns),
    )
