"""YOLOv4 as the ONNX model zoo has it, from TensorFlow. Only its boxes are raw."""

from yoloserve.plugins.layers.yolo import MAX_LOG_SIZE, YoloLayer

from ...conventions import Input, Suppression
from ...errors import ModelError
from ...graph.outputs import AnchorHeads, Head
from .family import Description, Family
from .file import ForeignFile, Reading
from .tensorrt_demos import layers_from_cfg

INPUT = Input("centre", padding=128, sampling="opencv", channels_last=True)
# By stride, the anchors and `scale_x_y` of yolov4.cfg. The file holds neither.
STOCK = {
    8: ((12, 16, 19, 36, 40, 28), 1.2),
    16: ((36, 75, 76, 55, 72, 146), 1.1),
    32: ((142, 110, 192, 243, 459, 401), 1.05),
}


def _fits(file: ForeignFile) -> bool:
    shapes = file.outputs.values()
    return file.channels_last and all(len(shape) == 5 and shape[4] > 5 for shape in shapes)


def _layers(file: ForeignFile) -> dict[str, YoloLayer]:
    outputs = file.outputs.items()
    if file.cfg:
        return layers_from_cfg(file, {name: (s[3] * s[4], *s[1:3]) for name, s in outputs})[0]
    strides = {name: file.width // shape[2] for name, shape in outputs}
    ends = {shape[3:] for _, shape in outputs}
    if sorted(strides.values()) != list(STOCK) or len(ends) > 1 or min(ends)[0] != 3:
        raise ModelError(
            f"{file}, which are not the heads of yolov4.cfg. Their anchors are not in the file, so "
            "name its Darknet cfg with --cfg."
        )
    return {
        name: YoloLayer(
            yoloWidth=columns,
            yoloHeight=rows,
            numAnchors=anchors,
            numClasses=entries - 5,
            inputMultiplier=strides[name],
            anchors=STOCK[strides[name]][0],
            scaleXY=STOCK[strides[name]][1],
            allClasses=1,
        )
        for name, (_, rows, columns, anchors, entries) in outputs
    }


def _describe(file: ForeignFile) -> Description:
    """With `newCoords`, YoloLayer takes values that are past their sigmoid, and a size of 4 t²."""
    graph, heads = file.writer(), []
    for name, layer in _layers(file).items():
        x = graph.op("Transpose", name, perm=[0, 3, 4, 1, 2])
        logarithms = graph.op("Min", graph.slice(x, 2, 2, 4), MAX_LOG_SIZE)
        size = graph.op("Mul", graph.op("Exp", graph.op("Mul", logarithms, 0.5)), 0.5)
        centre = graph.op("Sigmoid", graph.slice(x, 2, 0, 2))
        x = graph.op("Concat", centre, size, graph.slice(x, 2, 4, 5 + layer.numClasses), axis=2)
        x = graph.op("Reshape", x, [0, layer.channels, layer.yoloHeight, layer.yoloWidth])
        heads.append(Head(x, layer.from_fields(layer.fields() | {"newCoords": 1})))
    reading = Reading(graph, AnchorHeads(tuple(heads)))
    return Description(INPUT, reading, Suppression(one_label=True), uses_cfg=file.cfg is not None)


ZOO_YOLOV4 = Family(
    "zoo-yolov4",
    "heads of N x H x W x anchors x (5 + classes), for an input with its channels last",
    _fits,
    is_certain=lambda file: True,
    describe=_describe,
)
