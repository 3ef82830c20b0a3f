"""What a `GpuBatcher` and a `GpuExecutor` send each other: a record for each view, and an answer.

The batcher packs a record with `struct`, ready for the kernels. The executor reads many at once
with NumPy, so its Python is paid for each batch and not for each image.
"""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from yoloserve.engines.conventions import Suppression
from yoloserve.engines.model import Model

from ...imaging.nms import MAX_CANDIDATES, class_thresholds, within_limits
from ...imaging.resize import placement
from ...imaging.tiling import Window
from ...query import Query
from .frame import MATRICES, FrameFormat


class Kind(IntEnum):
    """Where a job's picture is."""

    JPEG = 1  # in the batcher's memory, still to be decoded
    PROGRESSIVE = 2  # a progressive JPEG, likewise
    PIXELS = 3  # there too, to be copied to the GPU as they are
    FRAME = 4  # on the GPU, from its video decoder
    CANCEL = 5  # no picture: the job with this ticket is cancelled


class Outcome(IntEnum):
    """What an answer has in place of a number of detections."""

    OVERFLOW = -1  # of the GPU's NMS; the executor sees to that itself
    REFUSED = -2  # the GPU cannot decode the picture, or has no memory for it
    FAILED = -3
    CANCELLED = -4


class Source(NamedTuple):
    kind: Kind
    place: int = 0  # where its bytes start in the link's memory, or a frame's number
    length: int = 0
    width: int = 0  # of a JPEG, as it is stored
    height: int = 0


def _fields(kind: str, names: str) -> list[tuple[str, str]]:
    return [(name, kind) for name in names.split()]


# `Slot` in slot.cuh. Its addresses count from the picture's start until the executor adds that.
SLOT = np.dtype(
    [
        ("source", "i8"),
        *_fields("i4", "channels pixel_step row_step width height"),
        *_fields("i4", "inner_left inner_top inner_width inner_height"),
        *_fields("f4", "origin_x origin_y span_x span_y"),
        *_fields("i4", "limit by_class agnostic"),
        *_fields("f4", "confidence iou"),
        ("chroma", "i8"),
        *_fields("i4", "left top full_range"),
        *_fields("f4", "red_share blue_share padding"),
    ]
)
# `ticket` numbers the job, and `index` the view in it. `rank` is how many views of the same
# request are ahead of it. `most` is the query's `nms_limit`, or 0.
_HEAD = [*_fields("i8", "ticket index rank most"), *_fields("i8", " ".join(Source._fields))]
_RECORD = struct.Struct("9q q9i4f3i2f q3i2f4x")
_NO_CHROMA = (0, 0, 0, 0, 0, 0)

# Answers travel in groups: a header, an `ANSWER` for each view, all their detections, and an error.
HEADER = struct.Struct("2id3f")  # views, detections, the batch's start, and its `STAGES`
STAGES = ("resize", "network", "nms")
ANSWER = np.dtype([("ticket", "i8"), *_fields("i4", "index count"), ("decode_seconds", "f8")])
ANSWER_STRUCT = struct.Struct("qiid")
COLUMNS = 6  # of a detection, in FP32: class, score and corners


def record_type(model: Model) -> np.dtype:
    return np.dtype([*_HEAD, ("slot", SLOT), ("thresholds", "f4", (len(model.labels),))])


class Layout(NamedTuple):
    """Where the pixels of an upright picture lie in its memory. Cropping or turning copies none."""

    width: int
    height: int
    channels: int  # bytes of a pixel; 0 for the network's input, which the CPU has made
    pixel_step: int  # bytes to the next pixel on the right; either step may be negative
    row_step: int
    start: int = 0  # of the top left pixel
    video: FrameFormat | None = None  # these are then a frame's luma

    @classmethod
    def dense(cls, width: int, height: int, channels: int) -> "Layout":
        return cls(width, height, channels, channels, width * channels)

    @classmethod
    def of_video(cls, format: FrameFormat) -> "Layout":
        stored = cls(format.width, format.height, 1, 1, format.width, video=format)
        return stored.upright(format.orientation)

    def upright(self, orientation: int) -> "Layout":
        """By the value of an EXIF orientation tag."""
        width, height, channels, across, down, start, video = self
        if orientation in (5, 6, 7, 8):
            width, height, across, down = height, width, down, across
        if orientation in (2, 3, 6, 7):
            start, across = start + (width - 1) * across, -across
        if orientation in (3, 4, 7, 8):
            start, down = start + (height - 1) * down, -down
        return Layout(width, height, channels, across, down, start, video)


def pack_view(
    model: Model,
    query: Query,
    layout: Layout,
    window: Window,
    head: tuple[int, int, int] = (0, 0, 0),
    source: Source = Source(Kind.PIXELS),  # noqa: B008
) -> bytes:
    """A record. `head` is its ticket, index and rank."""
    left, top, width, height = window.left, window.top, window.width, window.height
    most, options, thresholds = _packed_query(query, model.suppression, len(model.labels))
    start = layout.start + top * layout.row_step + left * layout.pixel_step
    chroma: tuple[float, ...] = _NO_CHROMA
    if video := layout.video:
        y, x = divmod(start, video.width)
        chroma = (video.width * video.height, x, y, video.full_range, *MATRICES[video.matrix])
    pixels = (start, layout.channels, layout.pixel_step, layout.row_step, width, height)
    inner = placement(model, width, height)
    return _RECORD.pack(*head, most, *source, *pixels, *inner, *options, *chroma) + thresholds


def pack_cancel(model: Model, ticket: int) -> bytes:
    layout, window = Layout.dense(1, 1, 1), Window(0, 0, 1, 1)
    return pack_view(model, Query(), layout, window, (ticket, 0, 0), Source(Kind.CANCEL))


@lru_cache(256)
def _packed_query(
    query: Query, own: Suppression, classes: int
) -> tuple[int, tuple[float, ...], bytes]:
    most = min(query.nms_limit or 0, MAX_CANDIDATES)
    query, kept = within_limits(query, own)
    limit = min(kept or MAX_CANDIDATES, MAX_CANDIDATES)
    by_class = query.classes is not None or bool(query.class_confidence)
    options = (limit, by_class, query.agnostic, query.lowest_confidence, query.iou)
    return most, options, class_thresholds(query, classes).tobytes()


def pack_answers(
    clients: np.ndarray,
    records: np.ndarray,
    decode_seconds: np.ndarray,
    counts: np.ndarray,
    detections: np.ndarray,
    times: Sequence[float],
) -> Iterator[tuple[int, bytes]]:
    """A group for each run of equal `clients`. `detections` are all the views', in their order."""
    answers = np.empty(len(records), ANSWER)
    answers["ticket"], answers["index"] = records["ticket"], records["index"]
    answers["count"], answers["decode_seconds"] = counts, decode_seconds
    row_ends, start, first = np.maximum(counts, 0).cumsum().tolist(), 0, 0
    packed, rows = answers.tobytes(), detections.tobytes()
    for client, run in groupby(clients.tolist()):
        end = start + len(list(run))
        last = row_ends[end - 1]
        own = packed[start * ANSWER.itemsize : end * ANSWER.itemsize]
        own_rows = rows[first * 4 * COLUMNS : last * 4 * COLUMNS]
        yield client, HEADER.pack(end - start, last - first, *times) + own + own_rows
        start, first = end, last


def query_of(record: np.void) -> Query:
    """A query that selects what the record's own did."""
    slot, thresholds = record["slot"], record["thresholds"]
    wanted = np.flatnonzero(np.isfinite(thresholds)).tolist()
    return Query(
        confidence=float(slot["confidence"]),
        iou=float(slot["iou"]),
        max_detections=int(record["most"]) - 1 if record["most"] else None,
        classes=tuple(wanted),
        agnostic=bool(slot["agnostic"]),
        class_confidence=tuple(zip(wanted, thresholds[wanted].tolist(), strict=True)),
    )
