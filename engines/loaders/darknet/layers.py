"""From each kind of cfg section to its ONNX nodes."""

import logging
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from yoloserve.plugins.layers.yolo import YoloLayer

from ...model import MAX_HEADS, Head
from .cfg import Section
from .stack import FeatureMap, Stack
from .windows import convolutional, pool

log = logging.getLogger(__name__)


def _require_one_size(section: Section, inputs: Sequence[FeatureMap]) -> None:
    if len({(x.height, x.width) for x in inputs}) > 1:
        raise section.error(
            f"[{section.kind}] joins maps of different sizes: {' and '.join(map(str, inputs))}. "
            "The input's width and height must be multiples of the largest stride, usually 32."
        )


def route(section: Section, stack: Stack) -> FeatureMap:
    inputs = stack.sources(section, "layers")
    _require_one_size(section, inputs)
    groups, chosen = section.integer("groups", 1, 1), section.integer("group_id", 0)
    if chosen >= groups or any(x.channels % groups for x in inputs):
        raise section.error(f"the channels have no block {chosen} of {groups} equal ones", "groups")
    names = []
    for x in inputs:
        share = x.channels // groups
        span = (chosen * share, (chosen + 1) * share)
        names.append(x.name if groups == 1 else stack.graph.slice(x.name, 1, *span))
    name = stack.graph.op("Concat", *names, axis=1) if names[1:] else names[0]
    return FeatureMap(
        name, sum(x.channels for x in inputs) // groups, inputs[0].height, inputs[0].width
    )


def shortcut(section: Section, stack: Stack) -> FeatureMap:
    x, graph = stack.previous, stack.graph
    inputs = [x, *stack.sources(section, "from")]
    _require_one_size(section, inputs)
    terms = []
    for source in inputs:
        if source.channels > x.channels:
            terms.append(graph.slice(source.name, 1, 0, x.channels))
        elif missing := x.channels - source.channels:
            terms.append(graph.op("Pad", source.name, [0, 0, 0, 0, 0, missing, 0, 0]))
        else:
            terms.append(source.name)
    kind = section.word("weights_type", "none", ("none", "per_feature", "per_layer", "per_channel"))
    if kind != "none":
        rule = section.word("weights_normalization", "none", ("relu", "avg_relu", "softmax"))
        count = len(inputs)

        def normalize(values: np.ndarray) -> list[np.ndarray]:
            w = values.reshape(count, -1, 1, 1)
            w = np.exp(w - w.max(axis=0)) if rule == "softmax" else np.maximum(w, 0.001)
            return list(w / (0.0001 + w.sum(axis=0)))

        weights = stack.claim(
            count * (x.channels if kind == "per_channel" else 1), count, normalize
        )
        terms = [graph.op("Mul", *pair) for pair in zip(terms, weights, strict=True)]
    return x.named(stack.activate(section, reduce(lambda a, b: graph.op("Add", a, b), terms)))


def upsample(section: Section, stack: Stack) -> FeatureMap:
    x, graph = stack.previous, stack.graph
    stride, scale = int(section.number("stride", 2)), section.number("scale", 1)
    if stride > 0:
        factors = np.array([1, 1, stride, stride], np.float32)
        rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        name = graph.op("Resize", x.name, "", factors, mode="nearest", **rounding)
        size = x.height * stride, x.width * stride
    elif 0 < -stride <= min(x.height, x.width):
        name = graph.op("AveragePool", x.name, kernel_shape=[-stride] * 2, strides=[-stride] * 2)
        size, scale = (x.height // -stride, x.width // -stride), scale * stride**2
    else:
        raise section.error(f"stride={stride} does not fit {x}", "stride")
    return FeatureMap(
        name if scale == 1 else graph.op("Mul", name, float(scale)), x.channels, *size
    )


def multiply(section: Section, stack: Stack) -> FeatureMap:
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
    x, graph, step = stack.previous, stack.graph, section.integer("stride", 1, 1)
    old = section.kind == "reorg"
    if section.flag("reverse"):
        raise section.error("`reverse` is not supported", "reverse")
    if x.height % step or x.width % step or (old and x.channels % step**2):
        raise section.error(f"stride={step} does not divide {x}", "stride")
    shape = [x.channels * step**2, x.height // step, x.width // step]
    name = graph.op("Reshape", x.name, [0, -1, x.height * step, x.width * step]) if old else x.name
    name = graph.op("SpaceToDepth", name, blocksize=step)
    return FeatureMap(
        graph.op("Reshape", name, [0, *shape]) if old else name, shape[0], shape[1], shape[2]
    )


def yolo(section: Section, stack: Stack) -> FeatureMap:
    x, image = stack.previous, stack.image
    classes, total = section.integer("classes", 20, 1), section.integer("num", 1, 1)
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
    if len(stack.heads) == MAX_HEADS or len(mask) > 1024:
        raise section.error(f"at most {MAX_HEADS} [yolo] layers of 1024 anchors are supported")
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
    stack.heads.append(
        Head(stack.graph.op("Identity", x.name, out=f"head{len(stack.heads)}"), layer)
    )
    stack.bytes_per_class += 4 * len(mask) * (int(np.prod(x.kernel[1:])) + 1)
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
