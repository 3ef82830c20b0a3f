"""Finds the raw maps behind a file's own decoding, and the kind of head that they are.

Exporters spell a decoding in many ways, with the batch size traced in. So this does not match
nodes. It decodes the last convolutions' maps as each kind of head would, and takes the one that
gives the file's own predictions. A file for which none does keeps its decoding.
"""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from yoloserve.plugins.layers.yolo import MAX_LOG_SIZE, YoloLayer

from ...graph.outputs import AnchorHeads, DistanceHeads, Head, Level, OffsetHeads
from ...model import MAX_HEADS
from .file import ForeignFile, Reading

Maps = dict[str, np.ndarray]


def find_heads(file: ForeignFile, own: Reading) -> Reading | None:
    maps, predictions = file.maps_behind(own.sources), file.predictions(own)
    # A quantiser rounds the constants of the decoding too, such as the numbers of the bins.
    slack = 0.02 if file.is_quantised else 1e-4  # as a fraction of the input
    readings = (*_without_anchors(file, maps, predictions), *_with_anchors(file, maps, predictions))
    errors = [_error(file.predictions(reading), predictions) for reading in readings]
    return readings[np.argmin(errors)] if min(errors, default=np.inf) <= slack else None


def _error(ours: np.ndarray, theirs: np.ndarray) -> float:
    """That of the worst box, beyond a thousandth of its size. Infinite if the scores differ."""
    found, wanted = (rows[:, 4:5] * rows[:, 5:] for rows in (ours, theirs))
    if not np.allclose(found, wanted, rtol=0.01, atol=1e-6):  # by ratio, as nearly all are tiny
        return np.inf
    sizes = np.abs(theirs[:, 2:4]).max(axis=1, keepdims=True)
    worst = (np.abs(ours[:, :4] - theirs[:, :4]) - 1e-3 * sizes).max()
    return float(np.nan_to_num(worst, nan=np.inf))


def _without_anchors(file: ForeignFile, maps: Maps, predictions: np.ndarray) -> Iterator[Reading]:
    classes = predictions.shape[1] - 5
    grids: dict[tuple[int, int], list[str]] = {}
    for name, values in maps.items():
        grids.setdefault(values.shape[1:], []).append(name)
    channels = {tuple(len(maps[name]) for name in names) for names in grids.values()}
    cells = sum(rows * columns for rows, columns in grids)
    if len(channels) != 1 or len(grids) > MAX_HEADS or cells != len(predictions):
        return
    (sizes,) = channels
    if len(sizes) not in (2, 3):
        return
    # With 1, 4 or 64 classes, the number of channels does not tell the maps apart.
    for box, score, *objectness in permutations(range(len(sizes))):
        levels = tuple(
            Level(names[box], names[score], *grid, *(names[one] for one in objectness))
            for grid, names in grids.items()
        )
        if sizes[score] != classes or sizes[box] % 4:
            continue
        if not objectness:
            yield Reading(file.writer(), DistanceHeads(levels, classes, sizes[box] // 4))
        elif (sizes[box], sizes[objectness[0]]) == (4, 1):
            yield Reading(file.writer(), OffsetHeads(levels, classes))


def _with_anchors(file: ForeignFile, maps: Maps, predictions: np.ndarray) -> Iterator[Reading]:
    entries = predictions.shape[1]
    counts = [values.size // entries for values in maps.values()]
    if len(maps) > MAX_HEADS or any(len(values) % entries for values in maps.values()):
        return
    if sum(counts) != len(predictions):
        return
    by_head = np.split(predictions, np.cumsum(counts)[:-1])
    for new_coords in (False, True):
        graph, heads = file.writer(), []
        for (name, values), rows in zip(maps.items(), by_head, strict=True):
            if layer := _layer_for(file, values, rows, new_coords):
                x = graph.op("Sigmoid", name) if new_coords else name
                heads.append(Head(graph.op("Identity", x), layer))
        if len(heads) == len(maps):
            yield Reading(graph, AnchorHeads(tuple(heads)))


def _layer_for(
    file: ForeignFile, values: np.ndarray, predictions: np.ndarray, new_coords: bool
) -> YoloLayer | None:
    """With the anchors and the `scale_x_y` that come closest to these predictions."""
    (_, rows, columns), entries = values.shape, predictions.shape[1]
    raw = values.reshape(-1, entries, rows * columns)[:, :4].transpose(0, 2, 1).astype(float)
    boxes = predictions[:, :4].reshape(raw.shape).astype(float)
    level, stride = Level("", "", rows, columns), max(1, round(file.width / columns))
    with np.errstate(all="ignore"):
        squashed = 1 / (1 + np.exp(-raw))
        logarithms = np.minimum(raw[..., 2:], MAX_LOG_SIZE)
        factors = 4 * squashed[..., 2:] ** 2 if new_coords else np.exp(logarithms)
        anchors = np.median(boxes[..., 2:] / factors, axis=1) * level.grid * stride
        offsets = (boxes[..., :2] + boxes[..., 2:] / 2) * level.grid - level.cells - 0.5
        scale = np.median(offsets / (squashed[..., :2] - 0.5))
    if not (np.isfinite(anchors).all() and np.isfinite(scale)):
        return None
    return YoloLayer(
        yoloWidth=columns,
        yoloHeight=rows,
        numAnchors=len(raw),
        numClasses=entries - 5,
        inputMultiplier=stride,
        anchors=tuple(anchors.ravel().round(3)),
        scaleXY=round(scale, 3),
        newCoords=int(new_coords),
        allClasses=1,
    )
