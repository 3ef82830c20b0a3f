"""The list of layers. A new plugin is its own two files and one entry here."""

from onnx import NodeProto

from ..errors import PluginError
from .group_norm import GroupNorm
from .instance_norm import InstanceNorm
from .layer import NAMESPACE, Layer
from .mish import Mish
from .scatter_nd import ScatterND
from .yolo import YoloLayer

_CLASSES: list[type[Layer]] = [Mish, YoloLayer, InstanceNorm, GroupNorm, ScatterND]
LAYERS = {layer.name: layer for layer in _CLASSES}


def layer_of(node: NodeProto) -> Layer | None:
    """The layer that a plugin node stands for, or None for a standard node."""
    if node.domain != NAMESPACE:
        return None
    if node.op_type not in LAYERS:
        raise PluginError(f"there is no plugin {node.op_type}; there are {', '.join(LAYERS)}")
    return LAYERS[node.op_type].from_node(node)
