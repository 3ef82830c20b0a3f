"""Video frames for a GPU, in the planes that its decoder gives."""

import itertools
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

import numpy as np

from yoloserve.plugins.cuda import Gpu, Stream, Tensor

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
    orientation: int = 1  # how it is turned upright, as an EXIF code

    @property
    def is_turned(self) -> bool:
        return self.orientation > 4

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.is_turned else (self.width, self.height)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height * 3 // 2, self.width

    @property
    def nbytes(self) -> int:
        return self.width * self.height * 3 // 2


class VideoFormat(NamedTuple):
    codec: str  # FFmpeg's name
    frames: FrameFormat
    reorders: bool  # it has B-frames; otherwise a packet gives its frame at once
    is_file: bool = False  # so it keeps a thread busy, where several cameras share one


@dataclass(frozen=True, slots=True)
class GpuFrame:
    """It keeps its memory for as long as it is held, also once its decoder is closed."""

    number: int  # its key in the `frame_memory` of the process that has the GPU
    format: FrameFormat
    download: Callable[[], np.ndarray]  # its planes, one below the other; any thread may call it


@dataclass(frozen=True, slots=True)
class HostFrame:
    """The same planes from the CPU's decoder. They are half the size of a picture."""

    format: FrameFormat
    planes: np.ndarray
    to_bgr: Callable[[], np.ndarray]  # upright


class VideoDecoder(Protocol):
    """For one thread at a time, and frames of one format."""

    def decode(self, data: bytes, milliseconds: int) -> list[tuple[GpuFrame, int]]:
        """`data` is one frame's, with start codes. Gives the frames now due, with their times."""

    def decode_many(self, packets: Sequence[tuple[bytes, int]]) -> list[GpuFrame]:
        """An empty packet brings out the frames that are held back. A keyframe may follow it."""

    def close(self) -> None: ...


frame_memory = WeakValueDictionary[int, Block]()
_numbers = itertools.count(secrets.randbits(62))  # unlike those of an earlier worker


class FrameStore:
    """A process's memory for frames. It is no model's, as a camera outlasts a replaced model."""

    def __init__(self, gpu: Gpu) -> None:
        gpu.activate()
        self._gpu = gpu
        self._stream = Stream()
        self._memory = PictureMemory(self._stream)

    def empty(self, format: FrameFormat) -> tuple[GpuFrame, int]:
        """A frame, and the address at which to fill it."""
        number = next(_numbers)
        frame_memory[number] = block = self._memory.take(format.nbytes)
        return GpuFrame(number, format, partial(self._download, block, format)), block.address

    def _download(self, block: Block, format: FrameFormat) -> np.ndarray:
        self._gpu.activate()
        return self._stream.download(Tensor(block.address, format.shape, np.dtype(np.uint8)))


_stores: dict[Gpu, FrameStore] = {}
_lock = threading.Lock()


def frame_store(gpu: Gpu) -> FrameStore:
    with _lock:
        if gpu not in _stores:
            _stores[gpu] = FrameStore(gpu)
        return _stores[gpu]
