import logging
from pathlib import Path

from ...conventions import Input, Suppression
from ...errors import ModelError
from ...graph.network import Network
from ...graph.outputs import AnchorHeads
from ...model import Model
from .cfg import Section, read_cfg
from .layers import BUILDERS
from .stack import FeatureMap, Stack
from .weights import check_end, check_size, read_weights

log = logging.getLogger(__name__)

MAX_SIDE = 8192
MAX_CLASSES = 1 << 16


def read_layers(cfg: Path, size: tuple[int, int] | None) -> tuple[list[Section], Stack]:
    """`size` is a width and height to use in place of the cfg's."""
    net, *sections = read_cfg(cfg)
    width, height = size or (net.integer("width", least=2), net.integer("height", least=2))
    if not 2 <= min(width, height) <= max(width, height) <= MAX_SIDE:
        raise net.error(f"the input is {width} x {height}; each side must be 2 to {MAX_SIDE}")
    if (channels := net.integer("channels")) not in (1, 3):
        raise net.error(f"channels={channels}; pictures have 1 or 3", "channels")

    _take_silu_as_swish(sections)
    stack = Stack(FeatureMap("images", channels, height, width))
    for section in sections:
        if section.kind not in BUILDERS:
            known = ", ".join(sorted(BUILDERS))
            raise section.error(f"unknown layer [{section.kind[:40]}]. Supported: {known}")
        stack.layers.append(BUILDERS[section.kind](section, stack))
    if not stack.heads:
        raise ModelError(f"{cfg} has no [yolo] layer. Is it a classifier, or cut short?")
    return [net, *sections], stack


def load_darknet(cfg: Path, weights: Path, size: tuple[int, int] | None = None) -> Model:
    (net, *sections), stack = read_layers(cfg, size)
    channels, height, width = stack.image.channels, stack.image.height, stack.image.width
    classes = stack.heads[0].layer.numClasses
    if classes > MAX_CLASSES:
        raise ModelError(f"{cfg} has {classes} classes; at most {MAX_CLASSES} are supported")
    check_size(weights, stack.claims, classes, stack.bytes_per_class)
    check_end(weights, stack.claims)

    def network() -> Network:
        constants = read_weights(weights, stack.claims)
        shape = (-1, channels, height, width)
        empty = Network([], constants, input=stack.image.name, shape=shape, outputs=[])
        return empty.extended(stack.graph, [head.output for head in stack.heads])

    return Model(
        name=cfg.stem,
        files=(cfg, weights),
        network=network,
        width=width,
        height=height,
        channels=channels,
        labels=tuple(map(str, range(classes))),
        parameters=sum(claim.count for claim in stack.claims),
        family="darknet",
        input=Input("darknet" if net.flag("letter_box") else "stretch"),
        output=AnchorHeads(tuple(stack.heads)),
        suppression=Suppression(beta=_nms_beta([s for s in sections if s.kind == "yolo"][-1])),
    )


def _take_silu_as_swish(sections: list[Section]) -> None:
    """That is PyTorch's name for it, which the cfgs of ported models have."""
    found = [section for section in sections if section.values.get("activation") == "silu"]
    for section in found:
        section.values["activation"] = "swish"
    if found:
        log.warning(
            "%s: taking silu as swish. AlexeyAB's Darknet runs relu in its place, so write relu "
            "if the model was trained there",
            found[0].where("activation"),
        )


def _nms_beta(head: Section) -> float | None:
    kind = head.values.get("nms_kind", "default")
    kinds = {"default": None, "greedynms": 0.6, "diounms": head.number("beta_nms", 0.6)}
    if kind not in kinds:
        log.warning("%s: unknown nms_kind; using plain IoU as Darknet does", head.where("nms_kind"))
    return kinds.get(kind)
