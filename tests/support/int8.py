"""INT8 models for tests, with no guard, and folders of pictures to calibrate on."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx

from tests.support.models import blob_picture, encode, write_weights
from tests.support.zoo import HEAD
from yoloserve.engines.backends.onnxruntime import CpuRunner, graph_of
from yoloserve.engines.loaders.onnx.file import export_onnx
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.model import Int8Facts
from yoloserve.engines.quantize.layers import Layers
from yoloserve.engines.quantize.ranges import choose_ranges
from yoloserve.engines.quantize.rewrite import with_int8
from yoloserve.engines.quantize.statistics import collect_statistics


def noise(model, count, seed=0):
    return np.random.default_rng(seed).random((count, *model.input_shape), np.float32)


def raw(model, images):
    with CpuRunner(model, 1) as runner:
        return np.concatenate(
            [one.reshape(len(images), -1) for one in runner.outputs(images)[:-1]], 1
        )


def operators(model):
    graph = onnx.load_from_string(graph_of(model).serialized).graph
    return Counter(node.op_type for node in graph.node)


def write_set_model(folder, layers, *arrays, width=16, height=16):
    cfg = folder / "set.cfg"
    text = f"[net] width={width} height={height} channels=3 {layers} {HEAD}"
    cfg.write_text("\n".join(text.split()))
    write_weights(cfg.with_suffix(".weights"), *arrays)
    return load_model(cfg)


def quantized(model, is_mixed=False):
    """Calibrated on noise. A mixed one keeps every third layer in floating point."""
    layers = Layers(model.network())
    ranges = choose_ranges(layers, collect_statistics(layers, noise(model, 24, seed=1)))
    chosen = [name for i, name in enumerate(layers.convolutions) if not (is_mixed and i % 3 == 1)]
    network = with_int8(layers, ranges, chosen)
    return replace(model, network=lambda: network, int8=Int8Facts(layers.total, len(chosen), None))


def write_quantized(model, path, is_mixed=False):
    proto = export_onnx(quantized(model, is_mixed), keep_plugins=False)
    path.write_bytes(proto.SerializeToString())
    return path


def write_blob_pictures(folder, count=24, with_objects=24, brightness=(0.7, 1), seed=0):
    """For the `blobs` model. Each differs from the others by a faint first pixel."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    for index in range(count):
        cells = random.choice(24, 6, replace=False) if index < with_objects else []
        squares = [(cell % 3, cell % 6, cell // 6, random.uniform(*brightness)) for cell in cells]
        picture = blob_picture(*squares)
        picture[0, 0] = index % 16, index // 16, seed
        (folder / f"{index}.png").write_bytes(encode(picture))
    return folder
