"""From each kind of cfg section to its ONNX nodes."""

import logging
import math
from collections.abc import Callable, Sequence

import numpy as np

from yoloserve.plugins.layers.yolo import YoloLayer

from ...graph.outputs import Head
from ...model import MAX_HEADS
from .cfg import Section
from .stack import FeatureMap, Stack
from .windows import convolutional, pool

log = logging.getLogger(__name__)

MAX_ANCHORS = 1024


def _require_one_size(section: Section, inputs: Sequence[FeatureMap]) -> None:
    if len({(x.height, x.width) for x in inputs}) > 1:
        raise section.error(
            f"[{section.kind}] joins maps of different sizes: {' and '.join(map(str, inputs))}. "
            "The input's width and height must be multiples of the largest stride, usually 32."
        )


def route(section: Section, stack: Stack) -> FeatureMap:
    inputs = stack.sources(section, "layers")
    _require_one_size(section, inputs)
    groups = section.integer("groups", default=1, least=1)
    chosen = section.integer("group_id", default=0)
    if chosen >= groups or any(x.channels % groups for x in inputs):
        raise section.error(f"the channels have no block {chosen} of {groups} equal ones", "groups")
    names = []
    for x in inputs:
        if groups == 1:
            names.append(x.name)
        else:
            block = x.channels // groups
            start = chosen * block
            names.append(stack.graph.slice(x.name, axis=1, start=start, end=start + block))
    name = stack.graph.op("Concat", *names, axis=1) if len(names) > 1 else names[0]
    channels = sum(x.channels for x in inputs) // groups
    return FeatureMap(name, channels, inputs[0].height, inputs[0].width)


def shortcut(section: Section, stack: Stack) -> FeatureMap:
    x, graph = stack.previous, stack.graph
    inputs = [x, *stack.sources(section, "from")]
    _require_one_size(section, inputs)
    terms = []  # each with the previous layer's channels: cut short, or padded with zeros
    for source in inputs:
        if source.channels > x.channels:
            terms.append(graph.slice(source.name, axis=1, start=0, end=x.channels))
        elif missing := x.channels - source.channels:
            terms.append(graph.op("Pad", source.name, [0, 0, 0, 0, 0, missing, 0, 0]))
        else:
            terms.append(source.name)
    kind = section.word("weights_type", "none", ("none", "per_feature", "per_layer", "per_channel"))
    if kind != "none":
        terms = _weighted(section, stack, terms, each=x.channels if kind == "per_channel" else 1)
    total = terms[0]
    for term in terms[1:]:
        total = graph.op("Add", total, term)
    return x.named(stack.activate(section, total))


def _weighted(section: Section, stack: Stack, terms: list[str], each: int) -> list[str]:
    """A shortcut's terms, each times `each` learnt weights, which add up to 1 across the terms."""
    rule = section.word("weights_normalization", "none", ("relu", "avg_relu", "softmax"))

    def normalize(values: np.ndarray) -> list[np.ndarray]:
        weights = values.reshape(len(terms), -1, 1, 1)
        if rule == "softmax":
            weights = np.exp(weights - weights.max(axis=0))
        else:
            weights = np.maximum(weights, 0.001)
        return list(weights / (0.0001 + weights.sum(axis=0)))

    names = stack.claim(count=len(terms) * each, arrays=len(terms), convert=normalize)
    return [stack.graph.op("Mul", term, name) for term, name in zip(terms, names, strict=True)]


def upsample(section: Section, stack: Stack) -> FeatureMap:
    x, graph = stack.previous, stack.graph
    stride = int(section.number("stride", default=2))
    scale = section.number("scale", default=1)
    if stride > 0:
        factors = np.array([1, 1, stride, stride], np.float32)
        rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        name = graph.op("Resize", x.name, "", factors, mode="nearest", **rounding)
        height, width = x.height * stride, x.width * stride
    elif 0 < -stride <= min(x.height, x.width):  # a negative stride sums blocks of that size
        block = -stride
        name = graph.op("AveragePool", x.name, kernel_shape=[block] * 2, strides=[block] * 2)
        height, width = x.height // block, x.width // block
        scale *= block**2
    else:
        raise section.error(f"stride={stride} does not fit {x}", "stride")
    if scale != 1:
        name = graph.op("Mul", name, float(scale))
    return FeatureMap(name, x.channels, height, width)


def multiply(section: Section, stack: Stack) -> FeatureMap:
    """[sam] and [scale_channels]: the previous layer is a gate for an earlier one."""
    gate, x = stack.previous, stack.sources(section, "from")[0]
    if section.kind == "sam":
        wanted = (x.channels, x.height, x.width)
    else:
        wanted = (1, x.height, x.width) if section.flag("scale_wh") else (x.channels, 1, 1)
    if (gate.channels, gate.height, gate.width) != wanted:
        raise section.error(f"[{section.kind}] cannot multiply {x} by {gate}")
    return x.named(stack.activate(section, stack.graph.op("Mul", x.name, gate.name)))


def avgpool(section: Section, stack: Stack) -> FeatureMap:
    x = stack.previous
    return FeatureMap(stack.graph.op("GlobalAveragePool", x.name), x.channels, 1, 1)


def reorg(section: Section, stack: Stack) -> FeatureMap:
    x, graph = stack.previous, stack.graph
    stride = section.integer("stride", default=1, least=1)
    is_yolov2 = section.kind == "reorg"
    if section.flag("reverse"):
        raise section.error("`reverse` is not supported", "reverse")
    if x.height % stride or x.width % stride or (is_yolov2 and x.channels % stride**2):
        raise section.error(f"stride={stride} does not divide {x}", "stride")
    channels, height, width = x.channels * stride**2, x.height // stride, x.width // stride
    if is_yolov2:  # it reads its input as if that were a larger map with fewer channels
        name = graph.op("Reshape", x.name, [0, -1, x.height * stride, x.width * stride])
        name = graph.op("SpaceToDepth", name, blocksize=stride)
        name = graph.op("Reshape", name, [0, channels, height, width])
    else:
        name = graph.op("SpaceToDepth", x.name, blocksize=stride)
    return FeatureMap(name, channels, height, width)


def yolo(section: Section, stack: Stack) -> FeatureMap:
    x, image = stack.previous, stack.image
    classes = section.integer("classes", default=20, least=1)
    total = section.integer("num", default=1, least=1)
    masked = "mask" in section.values
    mask = [int(index) for index in section.numbers("mask")] if masked else range(total)
    if x.channels != len(mask) * (classes + 5):
        raise section.error(
            f"the layer in front of [yolo] has filters={x.channels}, but {len(mask)} masks x "
            f"({classes} classes + 5) need filters={len(mask) * (classes + 5)}"
        )
    if masked and not 0 <= min(mask) <= max(mask) < total:
        raise section.error(f"`mask` must pick from anchors 0 to {total - 1} (num={total})", "mask")
    if stack.heads and classes != (first := stack.heads[0].layer.numClasses):
        raise section.error(f"classes={classes}, but the first [yolo] has {first}", "classes")
    if len(stack.heads) == MAX_HEADS or len(mask) > MAX_ANCHORS:
        problem = f"at most {MAX_HEADS} [yolo] layers of {MAX_ANCHORS} anchors are supported"
        raise section.error(problem)
    given = dict(enumerate(section.numbers("anchors") if "anchors" in section.values else ()))
    if 2 * max(mask) + 1 not in given:
        log.warning("%s: too few anchors; Darknet takes 0.5 for the rest", section.where("anchors"))
    anchors = np.array([[given.get(2 * i, 0.5), given.get(2 * i + 1, 0.5)] for i in mask])
    # The plugin takes the input to be the grid times one stride. Where it is not, rescale.
    stride = max(1, round(image.width / x.width))
    anchors *= stride * x.width / image.width, stride * x.height / image.height
    layer = YoloLayer(
        yoloWidth=x.width,
        yoloHeight=x.height,
        numAnchors=len(mask),
        numClasses=classes,
        inputMultiplier=stride,
        anchors=tuple(anchors.ravel()),
        scaleXY=section.number("scale_x_y", 1),
        newCoords=int(section.flag("new_coords")),
        allClasses=1,
    )
    output = stack.graph.op("Identity", x.name, out=f"head{len(stack.heads)}")
    stack.heads.append(Head(output, layer))
    # A further class would add a filter and its bias for each anchor, in FP32.
    stack.bytes_per_class += 4 * len(mask) * (math.prod(x.kernel_shape[1:]) + 1)
    return x


BUILDERS: dict[str, Callable[[Section, Stack], FeatureMap]] = {
    "convolutional": convolutional,
    "maxpool": pool,
    "local_avgpool": pool,
    "avgpool": avgpool,
    "route": route,
    "shortcut": shortcut,
    "upsample": upsample,
    "sam": multiply,
    "scale_channels": multiply,
    "reorg": reorg,
    "reorg3d": reorg,
    "dropout": lambda section, stack: stack.previous,
    "empty": lambda section, stack: stack.previous,
    "yolo": yolo,
}
