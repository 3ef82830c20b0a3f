"""Attention among the pixels of a map, on the tensor cores.

A block takes some queries of one head, and goes through the keys a piece at a time. It keeps each
query's highest score so far, and scales its sums down when that rises. So no score is ever stored.
"""

import triton
import triton.language as tl

from .activations import LOG2_E
from .common import addresses, await_inputs


@triton.jit
def attend(
    source: tl.tuple,  # see `planner.steps.Attend`
    shortcut: tl.tuple,
    output: tl.tuple,
    length: tl.tensor,  # the pixels of an area. Areas follow one another through all the images
    HEADS: tl.constexpr,
    KEY_CHANNELS: tl.constexpr,  # of one head, a power of two
    VALUE_CHANNELS: tl.constexpr,  # of one head, up to COLUMNS
    SCALE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,  # keys that are taken at a time
    EARLY_START: tl.constexpr,
) -> None:
    tiles = tl.cdiv(length, ROWS)
    own = tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS)
    head = tl.program_id(0) // tiles % HEADS
    first = tl.program_id(0) // tiles // HEADS * length
    rows = first + tl.minimum(own, length - 1)  # rows past the end repeat the last
    query_columns = head * KEY_CHANNELS + tl.arange(0, KEY_CHANNELS)
    key_columns = HEADS * KEY_CHANNELS + query_columns
    columns = head * VALUE_CHANNELS + tl.arange(0, COLUMNS)
    value_columns = 2 * HEADS * KEY_CHANNELS + columns
    is_channel = (tl.arange(0, COLUMNS) < VALUE_CHANNELS)[None, :]

    highest = tl.full((ROWS,), float("-inf"), tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    await_inputs(EARLY_START)
    queries = tl.load(addresses(source, rows, query_columns))
    for start in range(0, length, DEPTH):
        others = start + tl.arange(0, DEPTH)
        read = first + tl.minimum(others, length - 1)
        keys = tl.load(addresses(source, read, key_columns))
        values = tl.load(addresses(source, read, value_columns), mask=is_channel, other=0)
        scores = tl.dot(queries, tl.trans(keys)) * (SCALE * LOG2_E)
        scores = tl.where((others < length)[None, :], scores, float("-inf"))
        higher = tl.maximum(highest, tl.max(scores, 1))
        shares, fading = tl.exp2(scores - higher[:, None]), tl.exp2(highest - higher)
        total = total * fading + tl.sum(shares, 1)
        sums = tl.dot(shares.to(tl.float16), values, sums * fading[:, None])
        highest = higher

    added = tl.load(addresses(shortcut, rows, columns), mask=is_channel, other=0)
    result = sums * (1.0 / total)[:, None] + added.to(tl.float32)
    wanted = (own < length)[:, None] & is_channel
    tl.store(addresses(output, rows, columns), result.to(tl.float16), mask=wanted)
