"""From a decoded frame to the picture that a player would show."""

from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, VideoReformatter

from ..pipeline.gpu.frame import GpuFrame

Picture = np.ndarray | GpuFrame  # an array is BGR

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
        return np.ascontiguousarray(_upright(converted.to_ndarray(), frame))


def pixel_aspect(stated: Fraction | None, frame: av.VideoFrame) -> Fraction:
    """A pixel's width over its height, once the frame is upright."""
    if not stated or not 1 / MOST_ASPECT <= stated <= MOST_ASPECT:
        return Fraction(1)
    return 1 / Fraction(stated) if round(frame.rotation / 90) % 2 else Fraction(stated)


def size_of(picture: Picture) -> tuple[int, int]:
    if isinstance(picture, np.ndarray):
        return picture.shape[1], picture.shape[0]
    return picture.format.width, picture.format.height


def as_array(picture: Picture) -> np.ndarray:
    """A frame that is on the GPU is downloaded and converted."""
    if isinstance(picture, np.ndarray):
        return picture
    # Straight from NV12, FFmpeg would smooth the chroma, and differ from what the CPU decodes.
    frame = av.VideoFrame.from_ndarray(picture.download(), format="nv12").reformat(format="yuv420p")
    frame.colorspace = picture.format.matrix
    frame.color_range = ColorRange.JPEG if picture.format.full_range else ColorRange.MPEG
    return PictureMaker()(frame)


def _upright(picture: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Turn and mirror it as its display matrix says, to the nearest quarter turn."""
    # `frame.side_data` would tie the frame into a cycle, and its pixels would be freed late.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return picture
    # The pixel at (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        picture, a, d = picture.swapaxes(0, 1), c, b
    return picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
