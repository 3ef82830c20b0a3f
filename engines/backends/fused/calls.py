"""From a step and a tile to the call of a kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from yoloserve.plugins.cuda.kernels import blocks

from .arguments import Aligned, Layer, Link, Map, Pointer
from .planner.arena import place_maps
from .planner.steps import Chain, Combine, FeatureMap, Plan, Rearrange, Slide
from .tiles import Tile, power_of_two
from .weights import Constants, Weights


@dataclass(frozen=True)
class Call:
    kernel: str
    arguments: dict[str, Any]  # in the kernel's order
    constants: dict[str, Any]  # its parameters in capitals, but for EARLY_START
    tile: Tile
    blocks: int


def flatten(value: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The numbers and pointers in nested tuples, in order, each with the indices to it."""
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
        self._constants = weights.by_step

    def call(self, index: int, tile: Tile, images: range) -> Call:
        """The call that runs one step on those images of the batch."""
        step, constants = self.plan.steps[index], self._constants[index]
        match step:
            case Chain():
                kernel, (arguments, fixed) = (
                    "convolution",
                    self._chain(step, constants, tile, images),
                )
            case Slide():
                kernel, (arguments, fixed) = "slide", self._slide(step, constants, images)
            case Combine():
                kernel, (arguments, fixed) = "combine", self._combine(step, constants, images)
            case Rearrange():
                kernel, (arguments, fixed) = "rearrange", self._rearrange(step, constants, images)
        pixels = len(images) * step.output.height * step.output.width
        fixed["ROWS"] = tile.rows
        if not isinstance(step, Chain):
            fixed["COLUMNS"] = tile.columns
        count = blocks(pixels, tile.rows) * blocks(step.output.padded_channels, tile.columns)
        return Call(kernel, {**arguments, "pixels": pixels}, fixed, tile, count)

    def _chain(
        self, step: Chain, constants: list[Constants], tile: Tile, images: range
    ) -> tuple[dict, dict]:
        first = step.links[0]
        source = self._map(first.source, images)
        results = [link.output for link in step.links]
        layers, links = [], []
        for link, own in zip(step.links, constants, strict=True):
            assert own.bias is not None
            # The kernel reads no map that its link does not name, so any other can stand in.
            layer = Layer(
                weights=own.weights,
                bias=own.bias,
                output=self._map(link.output, images, is_stored=link.is_stored),
                shortcut=self._map(link.shortcut, images) if link.shortcut else source,
                joined=self._map(link.joined, images) if link.joined else source,
                joined_weights=own.joined_weights or own.weights,
            )
            layers.append(layer)
            links.append(
                Link(
                    source=0 if link is first else results.index(link.source),
                    filters=tile.columns if link is first else power_of_two(link.output.channels),
                    activation=link.activation,
                    is_stored=link.is_stored,
                    has_shortcut=link.shortcut is not None,
                    joined_channels=power_of_two(link.joined.channels) if link.joined else 0,
                )
            )
        fixed = {
            "WINDOW": first.window,
            "CHAIN": tuple(links),
            "PLANES": first.source.channels if first.source.is_input else 0,
            "IS_POINTWISE": first.is_pointwise,
            "IS_RAGGED": source.channels % tile.depth != 0,
            "DEPTH": tile.depth,
        }
        return {"source": source, "layers": tuple(layers)}, fixed

    def _slide(self, step: Slide, constants: list[Constants], images: range) -> tuple[dict, dict]:
        arguments = {
            "source": self._map(step.source, images),
            "output": self._map(step.output, images),
            "weights": constants[0].weights,
        }
        return arguments, {"WINDOW": step.window, "KIND": step.kind, "ACTIVATION": step.activation}

    def _combine(
        self, step: Combine, constants: list[Constants], images: range
    ) -> tuple[dict, dict]:
        output, operands, spreads = self._map(step.output, images), [], []
        for operand in step.operands:
            if isinstance(operand, FeatureMap):
                operands.append(self._map(operand, images))
                spreads.append("channel" if operand.channels < step.output.channels else "none")
            else:
                operands.append(Map(constants[0].weights, output.channels, output.channels, 1, 1))
                spreads.append("image")
        fixed = {
            "OPERATOR": step.operator,
            "SPREADS": tuple(spreads),
            "ACTIVATION": step.activation,
        }
        return {"operands": tuple(operands), "output": output}, fixed

    def _rearrange(
        self, step: Rearrange, constants: list[Constants], images: range
    ) -> tuple[dict, dict]:
        arguments = {
            "source": self._map(step.source, images).data,
            "image_step": step.source.image_bytes // 2,
            "table": constants[0].weights,
            "output": self._map(step.output, images),
        }
        return arguments, {"DEPTH": len(step.places)}

    def _map(self, source: FeatureMap, images: range, is_stored: bool = True) -> Map:
        if source.is_input:
            data = Pointer("input", images.start * source.image_bytes)
        else:
            data = Pointer("arena", self.arena.offset(source, images.start) if is_stored else 0)
        pitch, channels = Aligned(source.root.padded_channels), Aligned(source.padded_channels)
        return Map(data, pitch, channels, source.height, source.width)
