"""ONNX files. Ours say what they are in their metadata, and foreign.py recognises the others."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto
from onnx.external_data_helper import ExternalDataInfo, uses_external_data
from pydantic import BaseModel

from yoloserve.plugins.errors import Error
from yoloserve.plugins.graphs import Reader
from yoloserve.plugins.layers.library import LAYERS

from ...conventions import Input, Suppression
from ...errors import ModelError
from ...graph.lowering import expand, with_boxes
from ...graph.outputs import AnchorHeads, DecodedBoxes, Head, Output
from ...model import Int8Facts, Model
from ..families.family import Family
from ..zeros import ends_in_zeros, stalled_copy, turns_to_zeros
from .foreign import describe_foreign
from .importer import import_network, input_shape

# Format 2 adds `int8`, and 3 `description`. A model is written in the oldest that can hold it.
FORMAT = 3
KEY = "yoloserve"


class StoredDescription(BaseModel):
    family: str
    input: Input
    output: Output
    suppression: Suppression


class Stored(BaseModel):
    """What stands as JSON under the metadata key `yoloserve`."""

    format: int
    labels: tuple[str, ...] = ()
    letterbox: bool = False
    nms_beta: float | None = None
    heads: tuple[Head, ...] = ()
    int8: Int8Facts | None = None
    description: StoredDescription | None = None  # in place of `letterbox`, `nms_beta` and `heads`

    def described(self, decoded: DecodedBoxes) -> StoredDescription:
        """`decoded` is what the graph itself ends in."""
        return self.description or StoredDescription(
            family="darknet" if self.heads else "pytorch-yolov4",
            input=Input("darknet" if self.letterbox else "stretch"),
            output=AnchorHeads(self.heads) if self.heads else decoded,
            suppression=Suppression(beta=self.nms_beta),
        )


def export_onnx(model: Model, keep_plugins: bool) -> ModelProto:
    """For any family, it takes planes of RGB in 0..1, and gives `boxes` and `confs`."""
    network = expand(with_boxes(model), LAYERS if keep_plugins else ())
    batch, count = model.fixed_batch or -1, model.predictions
    shapes = {"boxes": (batch, count, 1, 4), "confs": (batch, count, len(model.labels))}
    proto = network.to_onnx(shapes)
    onnx.helper.set_model_props(proto, {KEY: _stored_json(model)})
    return proto


def _stored_json(model: Model) -> str:
    stored = Stored(
        format=2 if model.int8 else 1,
        labels=model.labels,
        letterbox=model.input.is_letterbox,
        nms_beta=model.suppression.beta,
        heads=model.output.heads,
        int8=model.int8,
    )
    description = StoredDescription(
        family=model.family,
        input=Input(model.input.fit, model.input.padding, model.input.sampling),
        output=model.output,
        suppression=model.suppression,
    )
    if stored.described(DecodedBoxes(model.predictions, len(model.labels))) == description:
        return stored.model_dump_json(exclude={"description", *(() if model.int8 else ("int8",))})
    stored = Stored(format=FORMAT, labels=model.labels, int8=model.int8, description=description)
    return stored.model_dump_json(exclude_unset=True)


def is_exported(path: Path) -> bool:
    """Whether `export_onnx` made this file."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        return False
    return any(item.key == KEY for item in proto.metadata_props)


def load_onnx(
    path: Path,
    read: Callable[[Path], ModelProto] = onnx.load,
    *,
    size: tuple[int, int] | None = None,
    partners: Sequence[Path] = (),
    family: Family | None = None,
) -> Model:
    """The options are for a foreign file that leaves them open.

    `partners` may hold its Darknet cfg, besides the files of its external weights.
    """
    try:
        proto = read(path)
        external = _whole_external_files(path, proto, read)
        if stored := _read_stored(path, proto):
            model = _describe_ours(path, proto, read, stored)
        else:
            cfg = next((file for file in partners if file not in external), None)
            model = describe_foreign(path, proto, read, size, cfg, family)
        return replace(model, files=(*model.files, *external))
    except Error:
        raise
    except Exception as error:  # onnx, protobuf and ONNX Runtime share no base class
        if path.is_file() and ends_in_zeros(path):
            raise stalled_copy(path) from error
        where = f" at --size {size[0]}x{size[1]}" if size else ""
        raise ModelError(f"{path} is not a usable ONNX model{where}: {error}") from error


def _describe_ours(
    path: Path, proto: ModelProto, read: Callable[[Path], ModelProto], stored: Stored
) -> Model:
    batch, channels, height, width = shape = input_shape(path, proto.graph)
    _, count, classes = Reader([], {}, proto.graph.output).shape("confs")
    found = stored.described(DecodedBoxes(count, classes))
    return Model(
        name=path.stem,
        files=(path,),
        network=lambda: import_network(read(path), found.output.tensors, shape),
        width=width,
        height=height,
        channels=channels,
        labels=stored.labels or tuple(map(str, range(found.output.classes))),
        parameters=sum(math.prod(tensor.dims) for tensor in proto.graph.initializer),
        family=found.family,
        input=found.input,
        output=found.output,
        suppression=found.suppression,
        fixed_batch=batch if batch > 0 else None,
        int8=stored.int8,
    )


def _read_stored(path: Path, proto: ModelProto) -> Stored | None:
    properties = {item.key: item.value for item in proto.metadata_props}
    if KEY not in properties:
        return None
    metadata = json.loads(properties[KEY])
    if metadata["format"] > FORMAT:
        raise ModelError(f"{path} has format {metadata['format']}; upgrade yoloserve to read it")
    return Stored.model_validate(metadata)


def _whole_external_files(
    path: Path, proto: ModelProto, read: Callable[[Path], ModelProto]
) -> list[Path]:
    external = _external_files(path, read)
    for file, last_kernel in external.items():
        tensors = (one for one in proto.graph.initializer if one.name == last_kernel)
        kernels = map(onnx.numpy_helper.to_array, tensors)
        if ends_in_zeros(file) and any(map(turns_to_zeros, kernels)):
            raise stalled_copy(file)
    return list(external)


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
