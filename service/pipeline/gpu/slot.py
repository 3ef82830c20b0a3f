"""Writes a view into a batch's table, in the layout of `Slot` in slot.cuh."""

import struct

from yoloserve.engines.model import Model

from ...imaging.nms import MAX_CANDIDATES
from ...imaging.resize import inner_size
from ..job import View
from .frame import MATRICES, GpuFrame
from .picture import GpuPicture

_VIEW, _CHROMA = struct.Struct("Q10i2f"), struct.Struct("Q3i2f4x")
SLOT_BYTES = _VIEW.size + _CHROMA.size


def write_slot(table: memoryview, slot: int, view: View, model: Model, by_class: bool) -> None:
    """The slot must hold zeros."""
    pixels, window, query = view.pixels, view.window, view.job.query
    if isinstance(pixels, GpuPicture):
        address, channels = pixels.address, pixels.channels
        pixel_step, row_step = pixels.pixel_step, pixels.row_step
    elif isinstance(pixels, GpuFrame):
        channels, pixel_step, row_step = 1, 1, pixels.format.width
        address = pixels.memory.address + window.top * row_step + window.left
        _write_chroma(table, slot, pixels)
    else:
        address, channels, pixel_step, row_step = pixels.address, 0, 0, 0
    inner_width, inner_height = inner_size(model, window.width, window.height)
    _VIEW.pack_into(
        table,
        slot * SLOT_BYTES,
        address,
        channels,
        pixel_step,
        row_step,
        window.width,
        window.height,
        inner_width,
        inner_height,
        min(query.nms_limit or MAX_CANDIDATES, MAX_CANDIDATES),
        by_class,
        query.agnostic,
        query.lowest_confidence,
        query.iou,
    )


def _write_chroma(table: memoryview, slot: int, frame: GpuFrame) -> None:
    format = frame.format
    red_share, blue_share = MATRICES[format.matrix]
    _CHROMA.pack_into(
        table,
        slot * SLOT_BYTES + _VIEW.size,
        frame.memory.address + format.width * format.height,
        frame.window.left,
        frame.window.top,
        format.full_range,
        red_share,
        blue_share,
    )
