"""JPEG decoding on a GPU. Whatever it refuses goes to the CPU's decoder."""

from contextlib import ExitStack, closing, suppress

import numpy as np

from yoloserve.plugins.cuda import Gpu, Stream
from yoloserve.plugins.errors import OutOfGpuMemory

from .memory import Block, PictureMemory
from .nvjpeg import Backend, NvJpeg, NvJpegError


class JpegDecoder:
    def __init__(self, gpu: Gpu, memory: PictureMemory, backend: Backend) -> None:
        self._gpu, self._memory, self._backend = gpu, memory, backend
        self._opened: ExitStack | None = None

    def open(self) -> None:
        """It takes time and memory, so `decode` does it for a decoder that may never be needed."""
        self._gpu.activate_once()
        if self._opened is None:
            with ExitStack() as opened:
                self._nvjpeg = opened.enter_context(closing(NvJpeg(self._backend)))
                # Its last steps are small kernels, which should not wait behind the network's.
                self._stream = opened.enter_context(Stream(urgent=True))
                self._opened = opened.pop_all()

    def decode(
        self, files: np.ndarray, lengths: np.ndarray, widths: np.ndarray, heights: np.ndarray
    ) -> list[Block | None]:
        """`files` are addresses. Gives RGB that any stream may read, or None for a refused file."""
        with suppress(NvJpegError, OutOfGpuMemory):
            self.open()
            return [*self._decode(files, lengths, widths, heights)]
        if self._opened is None:
            return [None] * len(files)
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
        if self._opened:
            self._gpu.activate()
            self._opened.close()
