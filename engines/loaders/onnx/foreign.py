"""From another tool's ONNX file to a model, by way of its family."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import ModelProto

from ...errors import ModelError
from ...graph import simplify
from ...graph.inputs import with_standard_input
from ...graph.network import Network
from ...graph.run import run_once
from ...model import Model
from ..darknet.loader import MAX_SIDE
from ..families import refusals
from ..families.family import Description, Family
from ..families.file import ForeignFile, Metadata, Reading, in_floating_point
from ..families.heads import find_heads
from ..families.recognition import recognise
from .importer import import_network, input_shape

USUAL_SIDE, USUAL_STRIDE = 640, 32  # for a dynamic file whose metadata gives none


def describe_foreign(
    path: Path,
    proto: ModelProto,
    read: Callable[[Path], ModelProto],
    size: tuple[int, int] | None,
    cfg: Path | None,
    wanted: Family | None,
) -> Model:
    metadata = Metadata(path, {item.key: item.value for item in proto.metadata_props})
    refusals.refuse_by_declaration(path, metadata, proto.graph)
    declared = input_shape(path, proto.graph)
    channels_last = declared[1] not in (1, 3)
    shape = _fixed_shape(path, declared, channels_last, size, metadata)
    outputs = [value.name for value in proto.graph.output]
    parameters = sum(math.prod(tensor.dims) for tensor in proto.graph.initializer)
    original = import_network(proto, outputs, shape)
    file = ForeignFile(path, metadata, proto.producer_name, original, channels_last, cfg)

    refusals.refuse_by_outputs(file)
    refusals.refuse_coarse_scores(file)
    family = recognise(file, wanted)
    found = family.describe(file)
    found = replace(found, input=replace(found.input, channels_last=channels_last))
    refusals.refuse_impossible(file, family.name, file.predictions(found.reading))
    reading = found.heads or find_heads(file, found.reading) or found.reading
    network = _simplified(file, reading, is_dynamic=declared[0] < 0)
    network = with_standard_input(network, found.input)
    classes = reading.output.classes
    if len(file.labels) not in (0, classes):
        raise ModelError(
            f"{file}, which is {classes} classes for the family {family.name}, but its metadata "
            f"has {len(file.labels)} labels. Use the model's stock export."
        )

    # Only the nodes are kept. The weights are read again when they are needed.
    own = {k: v for k, v in network.constants.items() if v is not file.network.constants.get(k)}
    skeleton = replace(network, constants=own)

    def reimport() -> Network:
        return import_network(read(path), outputs, shape)

    def with_weights() -> Network:
        weights = in_floating_point(reimport())[0].constants
        whole = replace(skeleton, constants={**weights, **own})
        return whole.extended(whole.writer(), whole.outputs)

    return Model(
        name=path.stem,
        files=(path, cfg) if cfg and found.uses_cfg else (path,),
        network=with_weights,
        width=file.width,
        height=file.height,
        channels=network.shape[1],
        labels=file.labels or tuple(map(str, range(classes))),
        parameters=parameters,
        family=family.name,
        input=found.input,
        output=reading.output,
        suppression=found.suppression,
        fixed_batch=network.shape[0] if network.shape[0] > 0 else None,
        quantised=partial(_as_quantised, reimport, found) if file.is_quantised else None,
    )


def _fixed_shape(
    path: Path,
    declared: tuple[int, ...],
    channels_last: bool,
    size: tuple[int, int] | None,
    metadata: Metadata,
) -> tuple[int, ...]:
    """The file's own where it has one. Else --size, or the size that it was exported at."""
    batch, *sides = declared
    channels = sides.pop(2 if channels_last else 0)
    if min(sides) < 0:
        exported, stride = metadata.value("imgsz"), metadata.value("stride")
        if not (isinstance(exported, list) and [type(side) for side in exported] == [int, int]):
            exported = [USUAL_SIDE, USUAL_SIDE]
        stride = stride if isinstance(stride, int) and stride > 0 else USUAL_STRIDE
        chosen = size[::-1] if size else exported
        sides = [own if own > 0 else side for own, side in zip(sides, chosen, strict=True)]
        if any(side % stride or not 0 < side <= MAX_SIDE for side in sides):
            raise ModelError(
                f"{path} cannot run at {sides[1]}x{sides[0]}. Give a --size whose sides are "
                f"multiples of {stride}, up to {MAX_SIDE}."
            )
    return (max(1, batch), *sides, channels) if channels_last else (max(1, batch), channels, *sides)


def _simplified(file: ForeignFile, reading: Reading, is_dynamic: bool) -> Network:
    """For a batch of any size, if it then gives the same answers."""
    whole = reading.behind(file.network)
    computed = {name: file.values[name] for name in simplify.computed_constants(file.network)}
    fixed = simplify.with_constants(whole, computed)
    expected = file.evaluate(reading.graph, reading.output.tensors)
    candidates = [simplify.for_any_batch(fixed)]
    if is_dynamic:
        candidates.append(replace(whole, shape=(-1, *whole.shape[1:])))
    network = next((one for one in candidates if _takes_batches(one, file, expected)), fixed)
    network = simplify.with_plain_windows(simplify.with_plain_moves(network))
    return network if file.channels_last else simplify.focus_as_convolution(network)


def _takes_batches(network: Network, file: ForeignFile, expected: list[np.ndarray]) -> bool:
    """Whether the file's picture gets its own answers in a batch of another size, behind others."""
    others = [file.picture(seed=1)] * (2 if len(file.pictures) == 2 else 1)
    pictures = np.concatenate([*others, file.pictures[:1]])
    try:
        found = run_once(network, pictures).values()
    except Exception:  # ONNX Runtime's errors share no base class
        return False
    return all(
        actual.shape == (len(pictures), *wanted.shape[1:])
        and np.allclose(actual[-1], wanted[0], rtol=1e-3, atol=1e-3, equal_nan=True)
        for actual, wanted in zip(found, expected, strict=True)
    )


def _as_quantised(original: Callable[[], Network], found: Description) -> Network:
    network = with_standard_input(found.reading.behind(original()), found.input)
    graph = network.writer()
    return network.extended(graph, found.reading.output.write(graph))
