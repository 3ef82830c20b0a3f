"""Small detectors with random weights, of the newer families' blocks as exporters write them."""

import numpy as np
from onnx import helper

from tests.support.families import ULTRALYTICS, floats, save
from yoloserve.plugins.graphs import Writer

HEIGHT, WIDTH = 64, 160
ROWS, COLUMNS = HEIGHT // 8, WIDTH // 8  # of the first level, where the attention is
KINDS = ("11", "26", "yolox")


class Blocks(Writer):
    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(0)

    def conv(self, x, channels, filters, size=1, stride=1, groups=1, silu=True, gain=1.5):
        shape = (filters, channels // groups, size, size)
        kernel = self.random.normal(0, gain / np.sqrt(np.prod(shape[1:])), shape)
        window = {"strides": [stride] * 2, "pads": [size // 2 * (size % 2)] * 4, "group": groups}
        x = self.op(
            "Conv", x, floats(kernel), floats(self.random.normal(0, 0.3, filters)), **window
        )
        return self.op("Mul", x, self.op("Sigmoid", x)) if silu else x

    def split(self, x, sizes, axis=1):
        names = [self.name("part") for _ in sizes]
        self.nodes.append(helper.make_node("Split", [x, self.operand(sizes)], names, axis=axis))
        return names

    def turned(self, x, *perm):
        return self.op("Transpose", x, perm=perm or [0, 1, 3, 2])

    def c2f(self, x, channels, half=32):
        a, b = self.split(self.conv(x, channels, 2 * half), [half, half])
        c = self.op("Add", b, self.conv(self.conv(b, half, half), half, half, 3))
        return self.conv(self.op("Concat", a, b, c, axis=1), 3 * half, 2 * half)

    def psa(self, x, channels, attention, half):
        """It joins only one half of its split again."""
        a, b = self.split(self.conv(x, channels, 2 * half), [half, half])
        b = self.op("Add", b, self.conv(attention(b, half), half, half, silu=False))
        return self.conv(self.op("Concat", a, b, axis=1), 2 * half, channels)

    def attention(self, x, channels, heads=2, axis=-1):
        """YOLO11's."""
        value = channels // heads
        x = self.conv(x, channels, 2 * channels, silu=False, gain=1)
        x = self.op("Reshape", x, [1, heads, 2 * value, ROWS * COLUMNS])
        q, k, v = self.split(x, [value // 2, value // 2, value], axis=2)
        scores = self.op("Mul", self.op("MatMul", self.turned(q), k), (value // 2) ** -0.5)
        mixed = self.op("MatMul", v, self.turned(self.op("Softmax", scores, axis=axis)))
        mixed, v = (self.op("Reshape", one, [1, channels, ROWS, COLUMNS]) for one in (mixed, v))
        position = self.conv(v, channels, channels, 3, groups=channels, silu=False, gain=0.3)
        return self.op("Add", mixed, position)

    def area_attention(self, x, channels, heads=2, areas=4):
        """YOLO12's, which scales the queries instead."""
        value = channels // heads
        x = self.conv(x, channels, 3 * channels, silu=False, gain=1)
        x = self.turned(self.op("Reshape", x, [1, 3 * channels, -1]), 0, 2, 1)
        x = self.turned(self.op("Reshape", x, [areas, -1, heads, 3 * value]), 0, 2, 3, 1)
        q, k, v = self.split(x, [value] * 3, axis=2)
        scores = self.op("MatMul", self.turned(self.op("Mul", q, value**-0.5)), k)
        mixed = self.op("MatMul", v, self.turned(self.op("Softmax", scores, axis=-1)))

        def as_map(y):
            y = self.op("Reshape", self.turned(y, 0, 3, 1, 2), [1, ROWS, COLUMNS, channels])
            return self.turned(y, 0, 3, 1, 2)

        position = self.conv(as_map(v), channels, channels, 3, 1, channels, silu=False, gain=0.3)
        return self.op("Add", as_map(mixed), position)

    def pyramid(self, x):
        """Three levels of 64 channels."""
        middle = self.conv(x, 64, 64, 3, 2)
        top = self.op("MaxPool", self.conv(middle, 64, 64, 2, 2), kernel_shape=[5, 5], pads=[2] * 4)
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        up = self.op("Resize", top, "", floats([1, 1, 2, 2]), cubic_coeff_a=-0.75, **nearest)
        return x, self.conv(self.op("Concat", up, middle, axis=1), 128, 64), top

    def by_cell(self, x, channels):
        return self.op("Reshape", x, [1, channels, -1])

    def distances(self, x, stride, bins, classes):
        box = self.by_cell(self.conv(x, 64, 4 * bins, silu=False), 4 * bins)
        if bins > 1:
            shares = self.turned(self.op("Reshape", box, [1, 4, bins, -1]), 0, 2, 1, 3)
            numbers = floats(np.arange(bins).reshape(1, -1, 1, 1))
            box = self.by_cell(self.op("Conv", self.op("Softmax", shares, axis=1), numbers), 4)
        near, far = self.split(box, [2, 2])
        cells = floats(np.indices((HEIGHT // stride, WIDTH // stride))[::-1].reshape(2, -1) + 0.5)
        centre = self.op("Add", cells, self.op("Div", self.op("Sub", far, near), 2.0))
        box = self.op("Concat", centre, self.op("Add", near, far), axis=1)
        logits = self.by_cell(self.conv(x, 64, classes, silu=False), classes)
        scores = self.op("Sigmoid", logits)
        return self.op("Concat", self.op("Mul", box, float(stride)), scores, axis=1)

    def offsets(self, x, classes):
        box, *logits = (self.conv(x, 64, size, silu=False, gain=0.5) for size in (4, 1, classes))
        x = self.op("Concat", box, *(self.op("Sigmoid", one) for one in logits), axis=1)
        return self.by_cell(x, 5 + classes)

    def interleave(self):
        """By depth, as onnxslim orders a graph."""
        depths = {}
        for node in self.nodes:
            depths |= dict.fromkeys(node.output, 1 + max(depths.get(x, 0) for x in node.input))
        self.nodes.sort(key=lambda node: depths[node.output[0]])


def write_blocks(folder, kind, softmax_axis=-1):
    """`26` has YOLO26's head, YOLO12's attention, and the uneven heads of YOLOv10m's."""
    g, metadata = Blocks(), None
    x = g.conv("images", 3, 32, 8, 8, gain=3 / 255 if kind == "yolox" else 3)
    x = g.c2f(x, 32)
    if kind == "11":
        x = g.psa(x, 64, lambda *given: g.attention(*given, axis=softmax_axis), 128)
    elif kind == "26":
        x = g.psa(g.psa(x, 64, g.area_attention, 64), 64, g.attention, 48)
    levels = zip(g.pyramid(x), (8, 16, 32), strict=True)
    if kind == "yolox":
        g.turned(g.op("Concat", *(g.offsets(x, 3) for x, _ in levels), axis=2), 0, 2, 1)
    else:
        bins, classes = (16, 80) if kind == "11" else (1, 3)
        g.op("Concat", *(g.distances(*level, bins, classes) for level in levels), axis=2)
        metadata = ULTRALYTICS | {"names": repr({n: f"class {n}" for n in range(classes)})}
    g.rename_last("output0")
    g.interleave()
    return save(folder / f"{kind}.onnx", g, ["output0"], metadata, (1, 3, HEIGHT, WIDTH))


def worst_error(ours, theirs):
    """Of any value, as a share of its tensor's largest."""
    pairs = zip(ours, theirs, strict=True)
    return np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs])


def columns(predictions):
    """The corners, the sizes, the objectness and the classes, which each have their own range."""
    return np.split(predictions, [2, 4, 5], axis=2)
