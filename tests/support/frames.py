"""Encoded video with known colours, and frames in the host's memory that pass for a GPU's."""

from fractions import Fraction

import av
import cv2
import numpy as np

from tools.x265 import on_a_thread_of_its_own
from yoloserve.service.pipeline.gpu.frame import BT601, BT709, BT2020, GpuFrame

COLOURS = [(matrix, full) for matrix in (BT601, BT709, BT2020) for full in (False, True)]


def colourful(width=320, height=182, seed=0):
    """A smooth BGR picture with strong colours. Its height is no whole number of macroblocks."""
    small = np.random.default_rng(seed).integers(0, 256, (12, 20, 3), np.uint8)
    return cv2.resize(small, (width, height))


@on_a_thread_of_its_own
def packets_of(pictures, codec="h264", matrix=BT601, full_range=False, pixels="yuv420p", **params):
    """Ten frames a second, with start codes. `params` are x264's or x265's."""
    library = {"h264": "x264", "hevc": "x265"}[codec]
    encoder = av.CodecContext.create(f"lib{library}", "w")
    params = {"bframes": 0, "repeat-headers": 1, "open-gop": 0, "log-level": "none"} | params
    if codec == "h264":
        del params["log-level"]
    listed = ":".join(f"{name}={value}" for name, value in params.items())
    encoder.options = {"preset": "veryfast", "crf": "10", f"{library}-params": listed}
    encoder.height, encoder.width = pictures[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = pixels, Fraction(1, 10)
    encoder.colorspace, encoder.color_range = matrix, 2 if full_range else 1
    packets = []
    for index, picture in enumerate(pictures):
        frame = av.VideoFrame.from_ndarray(picture, format="bgr24").reformat(
            format=pixels,
            dst_colorspace={BT601: "ITU601", BT709: "ITU709", BT2020: "BT2020"}[matrix],
            dst_color_range=encoder.color_range,
        )
        frame.pts = index
        packets += encoder.encode(frame)
    return packets + encoder.encode(None)


def decoded_on_cpu(packets, codec="h264"):
    decoder = av.CodecContext.create(codec, "r")
    return [frame for packet in [*packets, None] for frame in decoder.decode(packet)]


def nv12_of(decoded):
    return np.ascontiguousarray(decoded.to_ndarray(format="nv12", **_same_colours(decoded)))


def host_frame(decoded, format):
    planes = nv12_of(decoded)
    return GpuFrame(0, format, download=lambda: planes)


def _same_colours(frame):
    return {"src_color_range": frame.color_range, "dst_color_range": frame.color_range}
