"""JPEG decoding in a GPU's own hardware. Whatever it refuses goes to the CPU's decoder."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from yoloserve.plugins.cuda import Gpu, Pool, Stream
from yoloserve.plugins.errors import OutOfGpuMemory

from ...imaging.jpeg import BaselineJpeg
from ...imaging.tiff import exif_orientation
from .nvjpeg import NvJpeg, NvJpegError
from .picture import GpuPicture

ALIGNMENT = 256


class GpuDecoder:
    def __init__(self, gpu: Gpu, pool: Pool) -> None:
        gpu.activate()
        self._gpu = gpu
        self._pool = pool
        self._nvjpeg = NvJpeg()
        # The hardware's last step is a small kernel, which should not wait behind the network's.
        self._stream = Stream(urgent=True)

    def decode(self, jpegs: Sequence[BaselineJpeg]) -> list[GpuPicture | None]:
        """Upright RGB pictures that any stream may read, or None for a file that is refused."""
        self._gpu.activate()
        taken = [index for index, jpeg in enumerate(jpegs) if self._nvjpeg.takes(jpeg)]
        try:
            decoded = self._decode([jpegs[index] for index in taken]) if taken else []
        except (NvJpegError, OutOfGpuMemory):  # nvJPEG does not say which file was at fault
            self._stream.wait()
            return [None] * len(jpegs)
        pictures = dict(zip(taken, decoded, strict=True))
        return [pictures.get(index) for index in range(len(jpegs))]

    def _decode(self, jpegs: Sequence[BaselineJpeg]) -> list[GpuPicture]:
        sizes = (3 * jpeg.width * jpeg.height for jpeg in jpegs)
        *offsets, total = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
        memory = self._stream.borrow(self._pool, (total,), np.uint8)
        pictures = [
            GpuPicture.dense(memory, offset, jpeg.width, jpeg.height, channels=3)
            for jpeg, offset in zip(jpegs, offsets, strict=True)
        ]
        self._nvjpeg.decode(jpegs, [picture.address for picture in pictures], self._stream.handle)
        for picture, jpeg in zip(pictures, jpegs, strict=True):
            if jpeg.exif:
                picture.turn_upright(exif_orientation(jpeg.exif))
        self._stream.wait()
        return pictures

    def close(self) -> None:
        self._gpu.activate()
        self._stream.wait()
        self._nvjpeg.close()
        self._stream.close()
