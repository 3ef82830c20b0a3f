"""From a decoded frame to the picture that a player would show."""

import threading
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, VideoReformatter

from ..pipeline.gpu.frame import GpuFrame, HostFrame

Picture = np.ndarray | GpuFrame | HostFrame  # an array is BGR

HDR_TRANSFERS = (16, 18)  # PQ and HLG, by their numbers in H.273
TO_SDR: dict[str, Any] = {"dst_color_trc": 1, "dst_color_primaries": 1}  # BT.709
MOST_ASPECT = 4  # of a pixel. A tag past that is wrong, as from a JPEG's stated density


class PictureMaker:
    """Keeps FFmpeg's converter from frame to frame. Use one on each thread."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        """Upright BGR, by the frame's own colour matrix and range. With no tag that is BT.601."""
        tones = TO_SDR if frame.color_trc in HDR_TRANSFERS else {}  # as models have learnt them
        converted = self._reformatter.reformat(frame, format="bgr24", threads=1, **tones)
        return _upright(converted.to_ndarray(), orientation_of(frame))


class _Makers(threading.local):
    def __init__(self) -> None:
        self.own = PictureMaker()


_makers = _Makers()


def picture_of(frame: av.VideoFrame) -> np.ndarray:
    """By the calling thread's `PictureMaker`."""
    return _makers.own(frame)


def pixel_aspect(stated: Fraction | None, is_turned: bool = False) -> Fraction:
    """A pixel's width over its height, once a frame that `is_turned` on its side is upright."""
    if not stated or not 1 / MOST_ASPECT <= stated <= MOST_ASPECT:
        return Fraction(1)
    return 1 / Fraction(stated) if is_turned else Fraction(stated)


def size_of(picture: Picture) -> tuple[int, int]:
    if isinstance(picture, np.ndarray):
        return picture.shape[1], picture.shape[0]
    return picture.format.upright_size


def as_array(picture: Picture) -> np.ndarray:
    """A frame that is on the GPU is downloaded and converted."""
    if isinstance(picture, np.ndarray):
        return picture
    if isinstance(picture, HostFrame):
        return picture.to_bgr()
    # Straight from NV12, FFmpeg would smooth the chroma, and differ from what the CPU decodes.
    frame = av.VideoFrame.from_ndarray(picture.download(), format="nv12").reformat(format="yuv420p")
    frame.colorspace = picture.format.matrix
    frame.color_range = ColorRange.JPEG if picture.format.full_range else ColorRange.MPEG
    return _upright(picture_of(frame), picture.format.orientation)


def orientation_of(frame: av.VideoFrame) -> int:
    """How its display matrix turns and mirrors it, to the nearest quarter turn, as an EXIF code."""
    # `frame.side_data` would tie the frame into a cycle, and its pixels would be freed late.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return 1
    # The pixel at (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return (5, 6, 8, 7)[(c < 0) + 2 * (b < 0)]
    return (1, 2, 4, 3)[(a < 0) + 2 * (d < 0)]


def _upright(picture: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        picture = cv2.transpose(picture)
    # By the axis that OpenCV flips round; -1 is both.
    axis = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return np.ascontiguousarray(picture) if axis is None else cv2.flip(picture, axis)
