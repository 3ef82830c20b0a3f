"""Video frames in a GPU's memory, in the planes that its decoder gives. Cropping copies nothing."""

import threading
from dataclasses import dataclass, replace

import numpy as np

from yoloserve.plugins.cuda import Gpu, Stream, Tensor

from ...imaging.tiling import Window
from .memory import Block, PictureMemory

BT709, UNSPECIFIED, BT470, BT601, BT2020 = 1, 2, 5, 6, 9  # colour matrices, by their H.273 codes
# The shares of red and of blue in the luma.
MATRICES = {
    BT709: (0.2126, 0.0722),
    UNSPECIFIED: (0.299, 0.114),
    BT470: (0.299, 0.114),
    BT601: (0.299, 0.114),
    BT2020: (0.2627, 0.0593),
}


@dataclass(frozen=True, slots=True)
class FrameFormat:
    """NV12: a byte of luma for each pixel, and then a Cb and a Cr for each 2 x 2 pixels."""

    width: int  # even, as is the height
    height: int
    matrix: int  # a key of MATRICES
    full_range: bool  # black is 0 and white 255, not 16 and 235

    @property
    def shape(self) -> tuple[int, int]:
        return self.height * 3 // 2, self.width

    @property
    def nbytes(self) -> int:
        return self.width * self.height * 3 // 2


@dataclass(slots=True)
class GpuFrame:
    store: "FrameStore"
    memory: Block  # held, so that it is not reused
    format: FrameFormat
    window: Window  # the part that counts

    @property
    def width(self) -> int:
        return self.window.width

    @property
    def height(self) -> int:
        return self.window.height

    def crop(self, window: Window) -> "GpuFrame":
        """`window` counts from the corner of the whole frame."""
        return replace(self, window=window)

    def download(self) -> np.ndarray:
        """The whole frame's planes, one below the other. Any thread may call it."""
        self.store.gpu.activate()
        planes = Tensor(self.memory.address, self.format.shape, np.dtype(np.uint8))
        return self.store.stream.download(planes)


class FrameStore:
    """A process's memory for frames. It is no model's, as a camera outlasts a replaced model."""

    def __init__(self, gpu: Gpu) -> None:
        gpu.activate()
        self.gpu = gpu
        self.stream = Stream()
        self._memory = PictureMemory(self.stream)

    def empty(self, format: FrameFormat) -> GpuFrame:
        whole = Window(0, 0, format.width, format.height)
        return GpuFrame(self, self._memory.take(format.nbytes), format, whole)


_stores: dict[Gpu, FrameStore] = {}
_lock = threading.Lock()


def frame_store(gpu: Gpu) -> FrameStore:
    with _lock:
        if gpu not in _stores:
            _stores[gpu] = FrameStore(gpu)
        return _stores[gpu]
