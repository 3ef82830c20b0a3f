"""JPEG decoding in a GPU's own hardware. Whatever it refuses goes to the CPU's decoder."""

from collections.abc import Sequence

from yoloserve.plugins.cuda import Gpu, Stream
from yoloserve.plugins.errors import OutOfGpuMemory

from ...imaging.jpeg import BaselineJpeg
from ...imaging.tiff import exif_orientation
from .memory import PictureMemory
from .nvjpeg import NvJpeg, NvJpegError
from .picture import GpuPicture


class GpuDecoder:
    def __init__(self, gpu: Gpu, memory: PictureMemory) -> None:
        gpu.activate()
        self._gpu = gpu
        self._memory = memory
        self._nvjpeg = NvJpeg()
        # The hardware's last step is a small kernel, which should not wait behind the network's.
        self._stream = Stream(urgent=True)

    def decode(self, jpegs: Sequence[BaselineJpeg]) -> list[GpuPicture | None]:
        """Upright RGB pictures that any stream may read, or None for a file that is refused."""
        self._gpu.activate_once()
        taken = [index for index, jpeg in enumerate(jpegs) if self._nvjpeg.takes(jpeg)]
        try:
            decoded = self._decode([jpegs[index] for index in taken]) if taken else []
        except (NvJpegError, OutOfGpuMemory):  # nvJPEG does not say which file was at fault
            return [None] * len(jpegs)
        pictures = dict(zip(taken, decoded, strict=True))
        return [pictures.get(index) for index in range(len(jpegs))]

    def _decode(self, jpegs: Sequence[BaselineJpeg]) -> list[GpuPicture]:
        pictures = []
        for jpeg in jpegs:
            memory = self._memory.take(3 * jpeg.width * jpeg.height)
            pictures.append(GpuPicture.dense(memory, jpeg.width, jpeg.height, channels=3))
        addresses = [picture.address for picture in pictures]
        try:
            self._nvjpeg.decode(jpegs, addresses, self._stream.handle)
        finally:
            self._stream.wait()
        for picture, jpeg in zip(pictures, jpegs, strict=True):
            if jpeg.exif:
                picture.turn_upright(exif_orientation(jpeg.exif))
        return pictures

    def close(self) -> None:
        self._gpu.activate()
        self._stream.wait()
        self._nvjpeg.close()
        self._stream.close()
