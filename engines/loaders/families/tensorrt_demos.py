"""YOLOv3 and v4 as tensorrt_demos converts them: Darknet's raw heads, which need the cfg."""

import re
from collections.abc import Mapping

from yoloserve.plugins.layers.yolo import YoloLayer

from ...conventions import Input, Suppression
from ...errors import ModelError
from ...graph.outputs import AnchorHeads, Head
from ..darknet.loader import read_layers
from .family import Description, Family
from .file import ForeignFile, Reading, listed


def layers_from_cfg(
    file: ForeignFile, heads: Mapping[str, tuple[int, ...]]
) -> tuple[dict[str, YoloLayer], bool]:
    """For each head's channels, rows and columns, its [yolo] layer. Then the cfg's `letter_box`."""
    assert file.cfg
    (net, *_), stack = read_layers(file.cfg, (file.width, file.height))
    free = [head.layer for head in stack.heads]
    shapes: list[tuple[int, ...]] = [
        (layer.channels, layer.yoloHeight, layer.yoloWidth) for layer in free
    ]
    if sorted(shapes) != sorted(heads.values()):
        own = listed({f"[yolo] {number}": shape for number, shape in enumerate(shapes, 1)})
        raise ModelError(f"{file}, but {file.cfg} has {own}. Name the model's own cfg with --cfg.")
    layers = {}
    for name, shape in heads.items():
        layers[name] = free.pop(index := shapes.index(shape))
        del shapes[index]
    return layers, net.flag("letter_box")


def _fits(file: ForeignFile) -> bool:
    shapes = file.outputs.values()
    return not file.channels_last and all(len(shape) == 4 and shape[1] > 5 for shape in shapes)


def _is_certain(file: ForeignFile) -> bool:
    has_its_names = all(re.match(r"\d+_convolutional", name) for name in file.outputs)
    return has_its_names or file.producer == "NVIDIA TensorRT sample" or file.cfg is not None


def _describe(file: ForeignFile) -> Description:
    if not file.cfg:
        raise ModelError(
            f"{file}: raw heads, as tensorrt_demos exports them. Their anchors are not in the "
            "file, so name its Darknet cfg with --cfg."
        )
    shapes = {name: shape[1:] for name, shape in file.outputs.items()}
    layers, is_letterbox = layers_from_cfg(file, shapes)
    graph = file.writer()
    heads = tuple(Head(graph.op("Identity", name), layer) for name, layer in layers.items())
    own = Input("darknet" if is_letterbox else "stretch", padding=127, sampling="opencv")
    reading = Reading(graph, AnchorHeads(heads))
    return Description(own, reading, Suppression(one_label=True), heads=reading, uses_cfg=True)


TENSORRT_DEMOS = Family(
    "tensorrt-demos",
    "Darknet's raw heads, each N x (anchors x (5 + classes)) x H x W, with --cfg",
    _fits,
    _is_certain,
    _describe,
)
