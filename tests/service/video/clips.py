"""Videos that the tests make for themselves."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

from tests.support.models import blob_picture, encode

MILLISECOND = Fraction(1, 1000)


def frames_of(video):
    """Those of one pass on the CPU."""
    for number, time, decoded in video.numbered(video.decode(video.packets())):
        yield SimpleNamespace(number=number, time=time, decoded=decoded)


def write_clip(path, pictures, times=None, codec="libx264", prepare=None, **options):
    """BGR pictures, ten a second unless `times` are given. `prepare` may change the stream."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=10, time_base=MILLISECOND)
        encoder = stream.codec_context
        encoder.height, encoder.width = pictures[0].shape[:2]
        if codec == "libx264":
            encoder.options = {"preset": "ultrafast", "crf": "10", "threads": "1"}
        if prepare:
            prepare(stream)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="bgr24")
            frame = frame.reformat(
                format=encoder.pix_fmt or "yuv420p",
                dst_colorspace={1: "ITU709", 6: "ITU601"}.get(encoder.colorspace),
                dst_color_range=encoder.color_range,
            )
            frame.pts = round(1000 * (times[index] if times else index / 10))
            frame.time_base = MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def sliding(count=20, kind=0, scale=1):
    """Pictures in which a square of `blob_picture` goes from left to right, cell by cell."""
    return [blob_picture((kind, index * 6 // count, 1), scale=scale) for index in range(count)]


def noisy(count):
    """Pictures that take many bytes each, so that a file can be cut between any two."""
    return list(np.random.default_rng(0).integers(0, 90, (count, 128, 192, 3), np.uint8))


def saved_stream(pictures, boundary=b"--edge", with_length=True):
    """What `curl` saves of an MJPEG camera."""
    parts = []
    for jpeg in (encode(picture, ".jpg") for picture in pictures):
        length = b"Content-Length: %d\r\n" % len(jpeg) if with_length else b""
        parts.append(b"%s\r\nContent-Type: image/jpeg\r\n%s\r\n%s\r\n" % (boundary, length, jpeg))
    return b"".join(parts)
