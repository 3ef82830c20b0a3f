"""JPEG decoding in a GPU's own hardware. Whatever it refuses goes to the CPU's decoder."""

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
        # nvJPEG checks one header at a time. Its size must be the one that the memory is made for.
        columns = (column.tolist() for column in (files, lengths, widths, heights))
        taken = np.array(list(map(self._nvjpeg.takes, *columns)))
        try:
            blocks = list(map(self._memory.take, (3 * widths * heights)[taken].tolist()))
            if blocks:
                self._decode(files[taken], lengths[taken], widths[taken], blocks)
        except (NvJpegError, OutOfGpuMemory):  # nvJPEG does not say which file was at fault
            return [None] * len(files)
        pictures = np.full(len(files), None)
        pictures[taken] = blocks
        return pictures.tolist()

    def _decode(
        self, files: np.ndarray, lengths: np.ndarray, widths: np.ndarray, blocks: list[Block]
    ) -> None:
        addresses = [block.address for block in blocks]
        try:
            self._nvjpeg.decode(files, lengths, widths, addresses, self._stream.handle)
        finally:
            self._stream.wait()

    def close(self) -> None:
        self._gpu.activate()
        self._stream.wait()
        self._nvjpeg.close()
        self._stream.close()
