"""A small detector in each family's layout, with set weights that find `blob_picture`'s squares.

Each reports, for a cell of 32 pixels that is red, green or blue, the box BOX within that cell. As
in stock exports, a batch of 1 is traced into every Reshape.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.support.foreign import make_model
from tests.support.models import CELL, HEIGHT, WIDTH
from yoloserve.plugins.graphs import Writer

LABELS = ("red", "green", "blue")
NAMES = repr(dict(enumerate(LABELS)))
STRIDES = (8, 16, 32)
BOX = np.array([8, 2, 28, 26])
CENTRE, SIZE = (BOX[:2] + BOX[2:]) / 2 / CELL, BOX[2:] - BOX[:2]
ANCHORS = np.array([[142, 110], [192, 243], [459, 401]])  # yolov4.cfg's, for a stride of 32
ULTRALYTICS = {"author": "Ultralytics", "task": "detect", "stride": "32", "names": NAMES}
ULTRALYTICS |= {"imgsz": repr([HEIGHT, WIDTH])}
CFG = f"[net]\nwidth={WIDTH}\nheight={HEIGHT}\nchannels=3\n" + "".join(
    f"[convolutional]\nfilters=24\nsize={size}\nstride={size}\nactivation=linear\n[yolo]\nclasses=3\n"
    f"num=3\nanchors={','.join(map(str, ANCHORS.ravel()))}\nscale_x_y=1.05\n"
    for size in (8, 2, 2)
)


def floats(values):
    return np.array(values, np.float32)


def logit(probability):
    return np.log(probability / (1 - probability))


def cells(stride):
    return floats(np.indices((HEIGHT // stride, WIDTH // stride))[::-1].reshape(2, -1).T)


def save(path, graph, outputs, metadata=None, shape=(1, 3, HEIGHT, WIDTH), producer=""):
    model = make_model(graph, {"images": shape}, dict.fromkeys(outputs), opset=17)
    model.producer_name = producer
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def colours(g, x, stride, mix=None):
    """How red, green and blue each cell is, in 0..1. `mix` makes those of the input's channels."""
    mix = np.eye(3) if mix is None else mix
    kernel = floats(mix[..., None, None] * np.ones((stride, stride)) / stride**2)
    return g.op("Relu", g.op("Conv", x, kernel, strides=[stride] * 2, kernel_shape=[stride] * 2))


def layer(g, x, stride, box=(), objectness=False, classes=3, anchors=1, out=""):
    """A last convolution. Only the first anchor of the largest stride ever finds anything."""
    weights = [
        np.zeros((len(box), 3)),
        np.full((int(objectness), 3), 16),
        32 * np.eye(classes, 3) - 16,
    ]
    biases = np.concatenate([box, np.full(objectness + classes, -10)])
    kernel = np.tile(np.vstack(weights), (anchors, 1))
    kernel[len(biases) * (stride == CELL) :] = 0
    kernel, bias = floats(kernel[..., None, None]), floats(np.tile(biases, anchors))
    return g.op("Conv", x, kernel, bias, out=out, kernel_shape=[1, 1])


def _attention(g, x):
    """As in YOLO12, it deals the map out into areas along the first axis. It adds very little."""
    rows = g.op("Transpose", g.op("Reshape", x, [1, 3, -1]), perm=[0, 2, 1])
    areas = g.op("Reshape", rows, [4, -1, 3])
    likeness = g.op("MatMul", areas, g.op("Transpose", areas, perm=[0, 2, 1]))
    mixed = g.op("MatMul", g.op("Softmax", likeness, axis=2), areas)
    rows = g.op("Transpose", g.op("Reshape", mixed, [1, -1, 3]), perm=[0, 2, 1])
    return g.op("Add", x, g.op("Mul", g.op("Reshape", rows, g.op("Shape", x)), 0.001))


def _cell_centres(g, x):
    """1 x 2 x cells, worked out from the map's shape, as a dynamic export does."""
    one = onnx.numpy_helper.from_array(floats([1]))
    ones = g.op("ConstantOfShape", g.op("Shape", x, start=2), value=one)
    counts = [g.op("Reshape", g.op("CumSum", ones, axis), [1, 1, -1]) for axis in (1, 0)]
    return g.op("Sub", g.op("Concat", *counts, axis=1), 0.5)


def write_ultralytics(path, ending="plain", bins=16, metadata=ULTRALYTICS, dynamic=False, most=300):
    """`ending` is plain, end2end or nms. The last has an IoU of 0.7 and a confidence of 0.6."""
    g, parts = Writer(), []
    distances = np.concatenate([0.5 - BOX[:2] / CELL, BOX[2:] / CELL - 0.5])
    shares = np.full((4, bins), 1e-12)
    shares[:, :2] = np.stack([1 - distances, distances], 1)[:, :bins]
    for stride in STRIDES:
        x = _attention(g, colours(g, "images", stride))
        box = layer(g, x, stride, np.log(shares).ravel() if bins > 1 else distances, classes=0)
        if bins > 1:
            box = g.op("Transpose", g.op("Reshape", box, [1, 4, bins, -1]), perm=[0, 2, 1, 3])
            numbers = floats(np.arange(bins).reshape(1, -1, 1, 1))
            box = g.op("Conv", g.op("Softmax", box, axis=1), numbers)
        box, centres = g.op("Reshape", box, [1, 4, -1]), _cell_centres(g, x)
        a, b = (
            g.op("Sub", centres, g.slice(box, 1, 0, 2)),
            g.op("Add", centres, g.slice(box, 1, 2, 4)),
        )
        if ending == "plain":
            a, b = g.op("Div", g.op("Add", a, b), 2.0), g.op("Sub", b, a)
        box = g.op("Mul", g.op("Concat", a, b, axis=1), float(stride))
        parts.append((box, g.op("Reshape", layer(g, x, stride), [1, 3, -1])))
    boxes, logits = (g.op("Concat", *some, axis=2) for some in zip(*parts, strict=True))
    columns = g.op("Concat", boxes, g.op("Sigmoid", logits), axis=1)
    if ending != "plain":
        rows = g.op("Squeeze", g.op("Transpose", columns, perm=[0, 2, 1]), [0])
        select = _best_pairs if ending == "end2end" else _nms
        g.op("Unsqueeze", select(g, g.slice(rows, 1, 0, 4), g.slice(rows, 1, 4, 7), most), [0])
    g.rename_last("output0")
    flags = {"end2end": repr(ending == "end2end"), "args": repr({"nms": ending == "nms"})}
    shape = ("batch", 3, "height", "width") if dynamic else (1, 3, HEIGHT, WIDTH)
    return save(path, g, ["output0"], metadata and flags | metadata, shape)


def _rows(g, boxes, scores, classes):
    numbers = g.op("Cast", classes, to=TensorProto.FLOAT)
    return g.op("Concat", boxes, *(g.op("Unsqueeze", x, [1]) for x in (scores, numbers)), axis=1)


def _best_pairs(g, boxes, scores, most):
    inputs = [g.op("Reshape", scores, [-1]), g.operand([most])]
    g.nodes.append(helper.make_node("TopK", inputs, ["best", "pairs"]))
    return _rows(g, g.op("Gather", boxes, g.op("Div", "pairs", 3)), "best", g.op("Mod", "pairs", 3))


def _nms(g, boxes, scores, most):
    best = g.op("ReduceMax", scores, axes=[1], keepdims=0)
    likely = g.op("Squeeze", g.op("NonZero", g.op("Greater", best, 0.6)), [0])
    columns = (boxes, best, g.op("ArgMax", scores, axis=1, keepdims=0))
    rows = _rows(g, *(g.op("Gather", x, likely) for x in columns[:3]))
    shift = g.op("Cast", g.op("Gather", columns[2], likely), to=TensorProto.FLOAT)
    apart = g.op(
        "Add", g.op("Gather", boxes, likely), g.op("Unsqueeze", g.op("Mul", shift, 1e3), [1])
    )
    inputs = g.op("Unsqueeze", apart, [0]), g.op("Unsqueeze", g.op("Gather", best, likely), [0, 1])
    kept = g.op("Gather", g.op("NonMaxSuppression", *inputs, [most], floats([0.7])), 2, axis=1)
    padded = g.op("Concat", g.op("Gather", rows, kept), np.zeros((most, 6), np.float32), axis=0)
    return g.slice(padded, 0, 0, most)


def write_yolov5(path, classes=3, metadata=True, name="output0", pools=False):
    """With `pools` it halves a map as YOLOv7 does."""
    g, parts = Writer(), []
    box = logit(np.concatenate([(CENTRE + 0.5) / 2, np.sqrt(SIZE / ANCHORS[0]) / 2]))
    for stride in STRIDES:
        x = colours(g, "images", stride // 2 if pools else stride)
        if pools:
            x = g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        x = g.op("Sigmoid", _by_anchor(g, layer(g, x, stride, box, True, classes, 3), classes))
        centre = g.op("Add", g.op("Mul", g.slice(x, 3, 0, 2), 2.0), cells(stride) - 0.5)
        size = g.op("Pow", g.op("Mul", g.slice(x, 3, 2, 4), 2.0), 2.0)
        boxes = g.op("Mul", centre, float(stride)), g.op("Mul", size, floats(ANCHORS[:, None]))
        x = g.op("Concat", *boxes, g.slice(x, 3, 4, 5 + classes), axis=3)
        parts.append(g.op("Reshape", x, [1, -1, 5 + classes]))
    g.op("Concat", *parts, axis=1, out=name)
    own = {"stride": "32", "names": repr(dict(enumerate(LABELS[:classes])))}
    return save(path, g, [name], metadata and own)


def _by_anchor(g, x, classes=3):
    return g.op("Transpose", g.op("Reshape", x, [1, 3, 5 + classes, -1]), perm=[0, 1, 3, 2])


def write_yolox(path, decoded=False, classes=3, legacy=False):
    """It takes BGR in 0..255, or with `legacy` RGB less ImageNet's mean, over its deviation."""
    g, parts, x = Writer(), [], "images"
    if legacy:
        mean, std = floats([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        x = g.op("Add", g.op("Mul", x, std), mean)
    corners = ([0, 0], [1, 0], [0, 1], [1, 1])
    x = g.op(
        "Concat", *(g.op("Slice", x, at, [1 << 30] * 2, [2, 3], [2, 2]) for at in corners), axis=1
    )
    mix = np.tile(np.eye(3) if legacy else np.eye(3)[::-1] / 255, 4) * np.repeat(
        [0.1, 0.2, 0.3, 0.4], 3
    )
    stem = colours(g, x, 1, mix)
    for stride in STRIDES:
        x = colours(g, stem, stride // 2)
        box = layer(g, x, stride, [*CENTRE, *np.log(SIZE / CELL)], classes=0)
        logits = (
            layer(g, x, stride, objectness=True, classes=0),
            layer(g, x, stride, classes=classes),
        )
        x = g.op("Concat", box, *(g.op("Sigmoid", one) for one in logits), axis=1)
        x = g.op("Transpose", g.op("Reshape", x, [1, 5 + classes, -1]), perm=[0, 2, 1])
        if decoded:
            box = g.op("Add", g.slice(x, 2, 0, 2), cells(stride)), g.op("Exp", g.slice(x, 2, 2, 4))
            box = g.op("Mul", g.op("Concat", *box, axis=2), float(stride))
            x = g.op("Concat", box, g.slice(x, 2, 4, 5 + classes), axis=2)
        parts.append(x)
    g.op("Concat", *parts, axis=1, out="output")
    return save(path, g, ["output"])


def _yolov4_head(g, x, stride, out=""):
    box = [*logit((CENTRE - 0.5) / 1.05 + 0.5), *np.log(SIZE / ANCHORS[0])]
    return layer(g, x, stride, box, objectness=True, anchors=3, out=out)


def write_zoo_yolov4(path):
    g, outputs = Writer(), []
    planes = g.op("Transpose", "images", perm=[0, 3, 1, 2])
    for stride in STRIDES:
        x = colours(g, planes, stride)
        softplus = g.op("Log", g.op("Add", g.op("Exp", x), 1.0))  # TensorFlow's Mish
        x = g.op("Mul", g.op("Mul", x, g.op("Tanh", softplus)), 1 / 0.8650984)
        x = g.op("Transpose", _yolov4_head(g, x, stride), perm=[0, 2, 3, 1])
        x = g.op("Reshape", x, [-1, HEIGHT // stride, WIDTH // stride, 3, 8])
        scores = g.op("Sigmoid", g.slice(x, 4, 4, 8))
        outputs.append(g.op("Concat", g.slice(x, 4, 0, 4), scores, axis=4))
    return save(path, g, outputs, shape=("unk", HEIGHT, WIDTH, 3), producer="tf2onnx")


def write_tensorrt_demos(path, cfg=CFG):
    """With its cfg beside it, unless that is None."""
    g, outputs = Writer(), []
    for stride in STRIDES:
        x = g.op("Conv", "images", floats(np.eye(3)[..., None, None]), kernel_shape=[1, 1])
        x = g.op("BatchNormalization", x, *floats([[2] * 3, [0.5] * 3, [0.5] * 3, [4] * 3]))
        outputs.append(_yolov4_head(g, colours(g, x, stride), stride, f"{stride:03}_convolutional"))
    if cfg:
        path.with_suffix(".cfg").write_text(cfg)
    return save(path, g, outputs, producer="NVIDIA TensorRT sample")


def write_pytorch_yolov4(path, units=(1, 1)):
    """Its boxes are fractions, times `units`."""
    g, parts = Writer(), []
    for stride in STRIDES:
        x = _by_anchor(g, _yolov4_head(g, colours(g, "images", stride), stride))
        centre = g.op("Mul", g.op("Sigmoid", g.slice(x, 3, 0, 2)), 1.05)
        centre = g.op("Mul", g.op("Add", centre, cells(stride) - 0.025), float(stride))
        half = g.op("Mul", g.op("Exp", g.slice(x, 3, 2, 4)), floats(ANCHORS[:, None] / 2))
        corners = g.op("Concat", g.op("Sub", centre, half), g.op("Add", centre, half), axis=3)
        boxes = g.op("Mul", corners, floats(np.tile(np.divide(units, [WIDTH, HEIGHT]), 2)))
        confs = g.op("Mul", *(g.op("Sigmoid", g.slice(x, 3, *span)) for span in ((4, 5), (5, 8))))
        parts.append((g.op("Reshape", boxes, [1, -1, 1, 4]), g.op("Reshape", confs, [1, -1, 3])))
    for name, some in zip(("boxes", "confs"), zip(*parts, strict=True), strict=True):
        g.op("Concat", *some, axis=1, out=name)
    return save(path, g, ["boxes", "confs"])


def write_constants(path, outputs, metadata=None):
    """A graph with no heads to be found, which gives these arrays for any picture."""
    g = Writer()
    zero = g.op("Mul", g.op("ReduceMean", "images", keepdims=0), 0.0)
    for name, values in outputs.items():
        g.op("Add", zero, floats(values), out=name)
    return save(path, g, list(outputs), metadata)


# By a name for the kind of file: its family, its kind of output once it is loaded, and its writer.
KINDS = {
    "v8": ("ultralytics", "distances", write_ultralytics),
    "v8-dynamic": ("ultralytics", "distances", lambda p: write_ultralytics(p, dynamic=True)),
    "v8-bare": ("ultralytics", "distances", lambda p: write_ultralytics(p, metadata=None)),
    "v8-nms": ("ultralytics", "distances", lambda p: write_ultralytics(p, "nms")),
    "v9": (
        "ultralytics",
        "distances",
        lambda p: write_ultralytics(p, metadata={"stride": "32", "names": NAMES}),
    ),
    "26": ("ultralytics", "distances", lambda p: write_ultralytics(p, "end2end", bins=1)),
    "v10-bare": ("ultralytics", "distances", lambda p: write_ultralytics(p, "end2end", 16, None)),
    "v5": ("yolov5", "anchors", write_yolov5),
    "v7": ("yolov7", "anchors", lambda p: write_yolov5(p, 3, False, "output", pools=True)),
    "yolox": ("yolox", "offsets", write_yolox),
    "yolox-decoded": ("yolox", "offsets", lambda p: write_yolox(p, decoded=True)),
    "zoo": ("zoo-yolov4", "anchors", write_zoo_yolov4),
    "demos": ("tensorrt-demos", "anchors", write_tensorrt_demos),
    "pytorch": ("pytorch-yolov4", "anchors", write_pytorch_yolov4),
}


def write_kind(kind, folder):
    return KINDS[kind][2](folder / f"{kind}.onnx")


def boxes_of(result):
    """Class and rounded corners."""
    pairs = zip(result.class_ids.tolist(), result.boxes.round().tolist(), strict=True)
    return sorted((number, *box) for number, box in pairs)


def expected_boxes(*squares, scale=1):
    return sorted(
        (kind, *(scale * (BOX + CELL * np.array([column, row] * 2))).tolist())
        for kind, column, row, *_ in squares
    )
