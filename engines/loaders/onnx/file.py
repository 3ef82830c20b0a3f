"""ONNX files, ours and other tools'. Both give `boxes` and `confs`."""

import json
import math
from collections.abc import Callable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto
from onnx.external_data_helper import ExternalDataInfo, uses_external_data
from pydantic import BaseModel

from yoloserve.plugins.errors import Error
from yoloserve.plugins.graphs import Reader
from yoloserve.plugins.layers.layer import fits
from yoloserve.plugins.layers.library import LAYERS

from ...conventions import Input, Suppression
from ...errors import ModelError
from ...graph.lowering import expand, with_boxes
from ...graph.network import Network
from ...graph.outputs import AnchorHeads, DecodedBoxes, Head
from ...graph.shapes import output_shapes
from ...model import Int8Facts, Model
from ..zeros import ends_in_zeros, stalled_copy, turns_to_zeros
from .importer import import_network

FORMAT = 2  # format 1 lacks `int8`. A model in floating point is still written as that.
KEY = "yoloserve"
INPUT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16)
LAYOUT = "boxes (N x K x 1 x 4) and confs (N x K x classes), as pytorch-YOLOv4 exports them"


class Stored(BaseModel):
    """What stands as JSON under the metadata key `yoloserve`."""

    format: int
    labels: tuple[str, ...] = ()
    letterbox: bool = False
    nms_beta: float | None = None
    heads: tuple[Head, ...] = ()
    int8: Int8Facts | None = None


def export_onnx(model: Model, keep_plugins: bool) -> ModelProto:
    network = expand(with_boxes(model), LAYERS if keep_plugins else ())
    batch, count = model.fixed_batch or -1, model.predictions
    shapes = {"boxes": (batch, count, 1, 4), "confs": (batch, count, len(model.labels))}
    proto = network.to_onnx(shapes)
    stored = Stored(
        format=FORMAT if model.int8 else 1,
        labels=model.labels,
        letterbox=model.input.is_letterbox,
        nms_beta=model.suppression.beta,
        heads=model.output.heads,
        int8=model.int8,
    )
    onnx.helper.set_model_props(
        proto, {KEY: stored.model_dump_json(exclude=None if model.int8 else {"int8"})}
    )
    return proto


def is_exported(path: Path) -> bool:
    """Whether `export_onnx` made this file."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        return False
    return any(item.key == KEY for item in proto.metadata_props)


def load_onnx(path: Path, read: Callable[[Path], ModelProto] = onnx.load) -> Model:
    try:
        return _describe(path, read)
    except Error:
        raise
    except Exception as error:  # onnx, protobuf and ONNX Runtime share no base class
        if path.is_file() and ends_in_zeros(path):
            raise stalled_copy(path) from error
        raise ModelError(f"{path} is not a usable ONNX model: {error}") from error


def _describe(path: Path, read: Callable[[Path], ModelProto]) -> Model:
    proto = read(path)
    graph, stored = proto.graph, _read_stored(path, proto)
    declared = Reader(nodes=[], constants={}, values=[*graph.input, *graph.output])
    outputs = {value.name: declared.shape(value.name) for value in graph.output}
    declared_batch, channels, height, width = _input_shape(path, graph, declared)

    def network() -> Network:
        return import_network(read(path), [h.output for h in stored.heads] or ["boxes", "confs"])

    batch = declared_batch if declared_batch > 0 else None
    if stored.heads:
        classes = stored.heads[0].layer.numClasses
    else:
        if {"boxes", "confs"} <= outputs.keys():
            imported = network()
            outputs |= output_shapes(imported, batch or 1)
            if batch is None and not _takes_batches(imported):
                batch = 1
        boxes, confs = outputs.get("boxes", ()), outputs.get("confs", ())
        if len(confs) != 3 or not fits(boxes, (*confs[:2], 1, 4)):
            raise ModelError(f"{path} gives {_listed(outputs)}. The known layout is {LAYOUT}.")
        _, predictions, classes = confs
    external = _external_files(path, read)
    for file, last_kernel in external.items():
        kernels = (
            onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name == last_kernel
        )
        if ends_in_zeros(file) and any(map(turns_to_zeros, kernels)):
            raise stalled_copy(file)
    return Model(
        name=path.stem,
        files=(path, *external),
        network=network,
        width=width,
        height=height,
        channels=channels,
        labels=stored.labels or tuple(map(str, range(classes))),
        parameters=sum(math.prod(tensor.dims) for tensor in graph.initializer),
        family="darknet" if stored.heads else "pytorch-yolov4",
        input=Input("darknet" if stored.letterbox else "stretch"),
        output=AnchorHeads(stored.heads) if stored.heads else DecodedBoxes(predictions, classes),
        suppression=Suppression(beta=stored.nms_beta),
        fixed_batch=batch,
        int8=stored.int8,
    )


def _read_stored(path: Path, proto: ModelProto) -> Stored:
    """Another tool's file has none of our metadata, and gets the defaults."""
    properties = {item.key: item.value for item in proto.metadata_props}
    metadata = json.loads(properties[KEY]) if KEY in properties else {"format": FORMAT}
    if metadata["format"] > FORMAT:
        raise ModelError(f"{path} has format {metadata['format']}; upgrade yoloserve to read it")
    return Stored.model_validate(metadata)


def _input_shape(path: Path, graph: GraphProto, declared: Reader) -> tuple[int, ...]:
    weights = {item.name for item in graph.initializer}  # old exporters list these as inputs too
    names = [value.name for value in graph.input if value.name not in weights]
    if len(names) == 1 and declared.element_type(names[0]) in INPUT_TYPES:
        shape = declared.shape(names[0])
        if len(shape) == 4 and shape[1] in (1, 3) and min(shape[2:]) > 1:
            return shape
    inputs = {name: declared.shape(name) for name in names}
    types = ", ".join(TensorProto.DataType.Name(declared.element_type(name)) for name in names)
    raise ModelError(
        f"{path} takes {_listed(inputs)} as {types or 'input'}. Supported is one FP32 or FP16 "
        "input of N x 3 x H x W, with a fixed H and W."
    )


def _takes_batches(network: Network) -> bool:
    """A file can declare a dynamic batch and still have the 1 that it was traced with inside."""
    try:
        return all(shape[0] == 2 for shape in output_shapes(network, 2).values())
    except Exception:
        return False


def _external_files(path: Path, read: Callable[[Path], ModelProto]) -> dict[Path, str | None]:
    """PyTorch's exporter keeps the weights in a second file, which the cache must watch too.

    Each comes with the name of the last convolution's kernel in it.
    """
    if read is not onnx.load:
        return {}
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    places = [(ExternalDataInfo(one), one) for one in tensors if uses_external_data(one)]
    last_kernels: dict[Path, str | None] = {}
    for place, tensor in sorted(places, key=lambda one: (one[0].location, one[0].offset or 0)):
        last_kernels.setdefault(file := path.parent / place.location, None)
        if len(tensor.dims) == 4:
            last_kernels[file] = tensor.name
    return last_kernels


def _listed(shapes: dict[str, tuple[int, ...]]) -> str:
    described = (
        f"{name} ({' x '.join(str(size) if size > 0 else '?' for size in shape) or '?'})"
        for name, shape in shapes.items()
    )
    return ", ".join(described) or "nothing"
