"""From heads without anchors to predictions, as graph/outputs.py has it in ONNX."""

import triton
import triton.language as tl

from yoloserve.plugins.layers import yolo

from ....graph import outputs
from .activations import LOG2_E, sigmoid
from .common import await_inputs, load_tile

LEAST_OBJECTNESS = tl.constexpr(outputs.LEAST_OBJECTNESS)
MAX_LOG_SIZE = tl.constexpr(yolo.MAX_LOG_SIZE)


@triton.jit
def decode(
    levels: tl.tuple,
    predictions: tl.tensor,  # images x count x (5 + CLASSES)
    count: tl.tensor,
    image_blocks: tl.tensor,
    KIND: tl.constexpr,  # distances or offsets
    CLASSES: tl.constexpr,  # up to COLUMNS
    BINS: tl.constexpr,  # channels for each of a box's four numbers
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    EARLY_START: tl.constexpr,
) -> None:
    """A block takes some cells of one level of one image. An image's levels follow one another."""
    image, block = tl.program_id(0) // image_blocks, tl.program_id(0) % image_blocks
    image = image.to(tl.int64)
    first = image * count
    columns, axis = tl.arange(0, COLUMNS), tl.arange(0, 2)
    await_inputs(EARLY_START)
    for index in tl.static_range(len(levels)):
        level = levels[index]
        area = level.boxes.height * level.boxes.width
        if (block >= 0) & (block * ROWS < area):
            cells = block * ROWS + tl.arange(0, ROWS)
            rows, wanted = image * area + cells, cells < area
            objectness, scores = _scores(level, rows, wanted, KIND, CLASSES, COLUMNS)
            corner, size = _boxes(level.boxes, rows, cells, wanted, KIND, BINS)
            start = predictions + (first + block * ROWS) * (5 + CLASSES)
            entries = start + tl.arange(0, ROWS) * (5 + CLASSES)
            tl.store(entries[:, None] + axis[None, :], corner, mask=wanted[:, None])
            tl.store(entries[:, None] + (2 + axis)[None, :], size, mask=wanted[:, None])
            tl.store(entries + 4, objectness, mask=wanted)
            is_score = wanted[:, None] & (columns < CLASSES)[None, :]
            tl.store(entries[:, None] + (5 + columns)[None, :], scores, mask=is_score)
        block -= tl.cdiv(area, ROWS)
        first += area


@triton.jit
def _scores(
    level: tl.tuple,
    rows: tl.tensor,
    wanted: tl.tensor,
    KIND: tl.constexpr,
    CLASSES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """The objectness, and each class's probability."""
    columns = tl.arange(0, COLUMNS)
    scores = sigmoid(load_tile(level.classes, rows, columns, wanted).to(tl.float32))
    if KIND == "distances":
        best = tl.max(tl.where((columns < CLASSES)[None, :], scores, 0.0), 1)
        objectness = tl.maximum(best, LEAST_OBJECTNESS)
        scores = tl.minimum(scores * (1.0 / objectness)[:, None], 1.0)
    else:
        logits = level.objectness.data + rows * level.objectness.pitch
        objectness = sigmoid(tl.load(logits, mask=wanted, other=0).to(tl.float32))
    return objectness, scores


@triton.jit
def _boxes(
    boxes: tl.tuple,
    rows: tl.tensor,
    cells: tl.tensor,
    wanted: tl.tensor,
    KIND: tl.constexpr,
    BINS: tl.constexpr,
) -> tl.tuple:
    """The top left corners and the sizes, each with a column for x and one for y."""
    axis = tl.arange(0, 2)
    is_x = axis[None, :] == 0
    cell = tl.where(is_x, (cells % boxes.width)[:, None], (cells // boxes.width)[:, None])
    grid = tl.where(is_x, boxes.width, boxes.height).to(tl.float32)
    first = _numbers(boxes, rows, wanted, axis, BINS)
    second = _numbers(boxes, rows, wanted, axis + 2, BINS)
    if KIND == "distances":
        size = first + second
        corner = cell.to(tl.float32) + 0.5 - first
    else:
        size = tl.exp2(tl.minimum(second, MAX_LOG_SIZE) * LOG2_E)
        corner = cell.to(tl.float32) + first - 0.5 * size
    return corner / grid, size / grid


@triton.jit
def _numbers(
    boxes: tl.tuple, rows: tl.tensor, wanted: tl.tensor, which: tl.tensor, BINS: tl.constexpr
) -> tl.tensor:
    """Those of each box's four. With several bins, a number is the mean of their softmax."""
    starts = boxes.data + (rows * boxes.pitch)[:, None] + (which * BINS)[None, :]
    if BINS == 1:
        result = tl.load(starts, mask=wanted[:, None], other=0).to(tl.float32)
    else:
        bins = tl.arange(0, triton.next_power_of_2(BINS))[None, None, :]
        mask = wanted[:, None, None] & (bins < BINS)
        logits = tl.load(starts[:, :, None] + bins, mask=mask, other=0).to(tl.float32)
        logits = tl.where(bins < BINS, logits, float("-inf"))
        shares = tl.exp2((logits - tl.max(logits, 2)[:, :, None]) * LOG2_E)
        result = tl.sum(shares * bins.to(tl.float32), 2) / tl.sum(shares, 2)
    return result
