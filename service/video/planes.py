"""A decoded frame in the form that NVDEC gives, so that the network gets the same from both."""

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from ..pipeline.gpu.frame import MATRICES, FrameFormat
from ..pipeline.gpu.nvdec import NvDecError
from .pictures import HDR_TRANSFERS, orientation_of


def format_of(frame: av.VideoFrame) -> FrameFormat:
    """Raises NvDecError for a frame whose planes the GPU's resize cannot read."""
    if frame.format.name not in ("yuv420p", "yuvj420p"):
        raise NvDecError(f"its pixels are {frame.format.name}, not 4:2:0 in 8 bits")
    if frame.colorspace not in MATRICES:
        raise NvDecError("its colours are not BT.601, BT.709 or BT.2020")
    if frame.color_trc in HDR_TRANSFERS:
        raise NvDecError("it is HDR")
    if frame.interlaced_frame:
        raise NvDecError("it is interlaced")
    width, height = frame.width, frame.height
    if width % 2 or height % 2:
        raise NvDecError("its width or height is odd")
    full_range = frame.color_range == ColorRange.JPEG or frame.format.name == "yuvj420p"
    return FrameFormat(width, height, frame.colorspace, full_range, orientation_of(frame))


def planes_of(frame: av.VideoFrame) -> np.ndarray:
    """As NV12."""
    luma, *chroma = (
        np.ndarray(
            (plane.height, plane.width), np.uint8, memoryview(plane), 0, (plane.line_size, 1)
        )
        for plane in frame.planes
    )
    height, width = luma.shape
    planes = np.empty((height * 3 // 2, width), np.uint8)
    planes[:height] = luma
    cv2.merge(chroma, planes[height:].reshape(height // 2, width // 2, 2))
    return planes
