"""Cases for the five layers, each with an answer from plain NumPy in FP64."""

from dataclasses import dataclass

import numpy as np
import onnxruntime

from yoloserve.engines.graph.lowering import expand, rational_mish
from yoloserve.engines.graph.network import Network
from yoloserve.plugins.graphs import Writer
from yoloserve.plugins.layers.group_norm import GroupNorm
from yoloserve.plugins.layers.instance_norm import InstanceNorm
from yoloserve.plugins.layers.layer import Layer
from yoloserve.plugins.layers.mish import Mish
from yoloserve.plugins.layers.scatter_nd import ScatterND
from yoloserve.plugins.layers.yolo import YoloLayer


def mish(layer, x):
    return x * np.tanh(np.where(x > layer.threshold, x, np.logaddexp(0, x)))


def normalize(x, groups, scale, bias, epsilon):
    parts = x.reshape(len(x), groups, -1)
    parts = (parts - parts.mean(2, keepdims=True)) / np.sqrt(parts.var(2, keepdims=True) + epsilon)
    return (parts.reshape(x.shape).swapaxes(1, -1) * scale + bias).swapaxes(1, -1)


def yolo(layer, x):
    width, height, scale = layer.yoloWidth, layer.yoloHeight, layer.scaleXY
    rows = []
    if layer.channelsLast:
        x = np.moveaxis(x[..., : layer.channels], 3, 1)
    for n, a, row, column in np.ndindex(len(x), layer.numAnchors, height, width):
        t = x[n, :, row, column].reshape(layer.numAnchors, -1)[a]
        p = t if layer.newCoords else 1 / (1 + np.exp(-t))
        size = 4 * t[2:4] ** 2 if layer.newCoords else np.exp(np.minimum(t[2:4], 20))
        size = size * layer.anchors[2 * a : 2 * a + 2] / [width, height] / layer.inputMultiplier
        centre = ([column, row] + scale * p[:2] - (scale - 1) / 2) / [width, height]
        classes = p[5:] if layer.allClasses else [t[5:].argmax(), p[5:].max()]
        rows.append([*(centre - size / 2), *size, p[4], *classes])
    return np.reshape(rows, (len(x), -1, 1, 1))


def scatter(layer, data, indices, updates):
    result = np.zeros_like(data) if layer.output_shape else data.copy()
    for at in np.ndindex(indices.shape[:-1]):
        if not layer.output_shape:
            result[tuple(indices[at])] = updates[at]
        elif 0 <= indices[at][1] < data.shape[1]:
            result[at[0], indices[at][1]] = updates[at]
    return result


REFERENCES = {
    Mish: mish,
    YoloLayer: yolo,
    ScatterND: scatter,
    InstanceNorm: lambda n, x: normalize(x, x.shape[1], n.scales, n.bias, n.epsilon),
    GroupNorm: lambda n, x, scale, bias: normalize(x, n.num_groups, scale, bias, n.epsilon),
}


def run(network, x):
    model = rational_mish(expand(network)).to_onnx().SerializeToString()
    return onnxruntime.InferenceSession(model).run(None, {network.input: x})[0]


def run_layer(layer, x, *others):
    graph = Writer(["x"])
    output = layer.write(graph, "x", *others)
    return run(Network(graph.nodes, graph.constants, "x", x.shape, [output]), x)


@dataclass
class Case:
    name: str
    layer: Layer
    values: list

    def inputs(self, dtype):
        return [v.astype(dtype) if v.dtype.kind == "f" else v for v in self.values]

    def expected(self, dtype):
        exact = [v.astype(float) if v.dtype.kind == "f" else v for v in self.inputs(dtype)]
        return REFERENCES[type(self.layer)](self.layer, *exact)


def _cases():
    random = np.random.default_rng(0)
    normal = random.normal

    yield Case("mish-hard", Mish(), [np.array([-6e4, -100, -20, -1, 0, 1, 12, 20, 21, 100, 6e4])])
    yield Case("mish-threshold", Mish(threshold=1), [normal(0, 2, (2, 5, 7))])
    for shape in [(1,), (3, 5, 7), (2, 16, 38, 38), (3, 7, 9, 11, 13)]:
        yield Case(f"mish-{shape}", Mish(), [normal(0, 4, shape)])

    planes = {
        "mean-100": normal(100, 1, (1, 3, 512, 512)),
        "constant": np.full((2, 3, 33, 31), 7.3),
        "one-value": normal(0, 1, (2, 3, 1, 1)),
        "rank-3": normal(1, 2, (3, 15, 77)),
        "rank-4": normal(1, 2, (4, 33, 19, 19)),
        "rank-5": normal(1, 2, (2, 6, 3, 5, 7)),
        "odd-parts": normal(-3, 2, (1, 6, 211, 173)),
    }
    for name, x in planes.items():
        scale, bias = normal(1, 0.3, x.shape[1]), normal(0, 1, x.shape[1])
        yield Case(f"instance-{name}", InstanceNorm(scales=scale, bias=bias), [x])
        yield Case(f"group-{name}", GroupNorm(num_groups=3, epsilon=1e-3), [x, scale, bias])

    for batch, anchors, classes, height, width, squashed in [
        (2, 3, 80, 13, 13, 0),
        (1, 4, 1, 3, 11, 1),
        (3, 7, 200, 5, 2, 0),
    ]:
        x = normal(0, 2, (batch, anchors * (5 + classes), height, width))
        x[0, :3, 0, 0] = 20, -100, 100
        for every in (0, 1):
            layer = YoloLayer(
                yoloWidth=width,
                yoloHeight=height,
                numAnchors=anchors,
                numClasses=classes,
                inputMultiplier=24,
                anchors=random.uniform(5, 90, 2 * anchors),
                scaleXY=1.2,
                newCoords=squashed,
                allClasses=every,
            )
            head = 1 / (1 + np.exp(-x)) if squashed else x
            yield Case(f"yolo-{classes}-{every}", layer, [head])
            head = np.pad(np.moveaxis(head, 1, 3), [(0, 0)] * 3 + [(0, -x.shape[1] % 8)])
            yield Case(f"yolo-{classes}-{every}-last", layer.to_channels_last(), [head])

    for shape, depth, kind in [
        ((5, 4, 16), 1, "i8"),
        ((3, 5, 7), 3, "i4"),
        ((2, 3, 4, 5, 3), 2, "i8"),
    ]:
        places = np.array(list(np.ndindex(shape[:depth])))
        indices = random.permutation(places)[:4].reshape(2, 2, depth)
        indices[0] -= shape[:depth]
        values = [normal(0, 1, shape), indices.astype(kind), normal(0, 1, (2, 2, *shape[depth:]))]
        yield Case(f"scatter-{shape}", ScatterND(), values)
    for batch, rows, channels, count in [(1, 50, 64, 20), (3, 41, 7, 33)]:
        indices = np.zeros((batch, count, 2), np.int32)
        indices[..., 1] = [random.permutation(rows)[:count] for _ in range(batch)]
        indices[:, :4, 1] = -1, -7, rows, rows + 1000
        layer = ScatterND(output_shape=(1, rows, channels), index_shape=(1, count, 2))
        values = [
            normal(0, 1, (batch, rows, channels)),
            indices,
            normal(0, 1, (batch, count, channels)),
        ]
        yield Case(f"pillars-{channels}", layer, values)


CASES = list(_cases())
