"""JPEG decoding in a GPU's own hardware. Whatever it refuses goes to the CPU's decoder."""

from contextlib import suppress

import numpy as np

from yoloserve.plugins.cuda import Gpu, Stream
from yoloserve.plugins.errors import OutOfGpuMemory

from .memory import Block, PictureMemory
from .nvjpeg import NvJpeg, NvJpegError


class GpuDecoder:
    def __init__(self, gpu: Gpu, memory: PictureMemory) -> None:
        gpu.activate()
        self._gpu = gpu
        self._memory = memory
        self._nvjpeg = NvJpeg()
        # The hardware's last step is a small kernel, which should not wait behind the network's.
        self._stream = Stream(urgent=True)

    def decode(
        self, files: np.ndarray, lengths: np.ndarray, widths: np.ndarray, heights: np.ndarray
    ) -> list[Block | None]:
        """`files` are addresses. Gives RGB that any stream may read, or None for a refused file."""
        self._gpu.activate_once()
        with suppress(NvJpegError, OutOfGpuMemory):
            return [*self._decode(files, lengths, widths, heights)]
        # nvJPEG does not say which file was at fault, but it can check them one by one.
        taken = np.array(list(map(self._nvjpeg.takes, files.tolist(), lengths.tolist())))
        pictures = np.full(len(files), None)
        if taken.any() and not taken.all():
            with suppress(NvJpegError, OutOfGpuMemory):
                columns = (files, lengths, widths, heights)
                pictures[taken] = self._decode(*(column[taken] for column in columns))
        return pictures.tolist()

    def _decode(
        self, files: np.ndarray, lengths: np.ndarray, widths: np.ndarray, heights: np.ndarray
    ) -> list[Block]:
        blocks = list(map(self._memory.take, (3 * widths * heights).tolist()))
        addresses = [block.address for block in blocks]
        try:
            self._nvjpeg.decode(files, lengths, widths, addresses, self._stream.handle)
        finally:
            self._stream.wait()
        return blocks

    def close(self) -> None:
        self._gpu.activate()
        self._stream.wait()
        self._nvjpeg.close()
        self._stream.close()
