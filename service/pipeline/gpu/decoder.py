"""JPEG decoding on the GPU, by nvImageCodec. Whatever it passes over goes to the CPU's decoder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np

from yoloserve.plugins.cuda import Gpu, Stream

from ...errors import RequestError
from ...imaging.decode import open_image

END_OF_IMAGE = b"\xff\xd9"


@cache
def _library() -> Any:
    # It would report each file that it refuses and, on import, each codec that we have no use for.
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        from nvidia import nvimgcodec
    finally:
        os.dup2(saved, 2)
        os.close(saved)
    return nvimgcodec


def missing_decoder() -> str:
    """Why there is no decoder, or nothing."""
    try:
        _library()
    except ImportError:
        return "nvImageCodec is not installed; the extras `tensorrt` and `rtx` bring it"
    return ""


@dataclass(slots=True)
class Jpeg:
    data: bytes
    stream: Any
    width: int
    height: int


def open_jpeg(data: Any, max_pixels: int) -> Jpeg | None:
    """None unless this is an ordinary, whole JPEG. The hardware would not notice a cut one."""
    if not data.endswith(END_OF_IMAGE):
        return None
    try:
        stream = _library().CodeStream(data)
        ordinary = stream.codec_name == "jpeg" and stream.precision == 8 and stream.num_channels < 4
        width, height = stream.width, stream.height
        ordinary = ordinary and not _stored_as_rgb(data)
    except (RuntimeError, RequestError):
        return None
    return (
        Jpeg(data, stream, width, height) if ordinary and 0 < width * height <= max_pixels else None
    )


def _stored_as_rgb(data: bytes) -> bool:
    """The GPU would take such a file's RGB for YCbCr. A JFIF file, as most are, is never one."""
    if data.startswith(b"JFIF", 6):
        return False
    header: Any = open_image(data).header
    return header.info.get("adobe_transform") == 0 or header.layer[0][0] == ord("R")


class GpuDecoder:
    def __init__(self, gpu: Gpu) -> None:
        kinds = _library().BackendKind
        allowed = (kinds.HW_GPU_ONLY, kinds.GPU_ONLY, kinds.HYBRID_CPU_GPU)
        self._decoder = _library().Decoder(
            device_id=gpu.index,
            max_num_cpu_threads=2,
            backends=[_library().Backend(kind) for kind in allowed],
            options=":fancy_upsampling=1",  # with this, its pixels are the CPU decoder's
        )

    def warm_up(self, batches: Sequence[int], stream: Stream) -> None:
        """Its first batches allocate and compile for seconds, which no request should wait for."""
        noise = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
        data = cv2.imencode(
            ".jpg",
            noise,
            [
                cv2.IMWRITE_JPEG_QUALITY,
                50,
                cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
                cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
            ],
        )[1].tobytes()
        for size in (batches[-1], 1):
            jpegs = [Jpeg(data, _library().CodeStream(data), 1280, 720) for _ in range(size)]
            self.decode(jpegs, stream)
            stream.wait()

    def decode(self, jpegs: Sequence[Jpeg], stream: Stream) -> list[Any]:
        """Upright RGB pictures in device memory, in the stream's order; None where refused."""
        try:
            return self._decoder.decode([jpeg.stream for jpeg in jpegs], cuda_stream=stream.handle)
        except RuntimeError:
            return [None] * len(jpegs)
