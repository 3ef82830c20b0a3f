"""A camera's decoder, which is in the GPU's worker. So are its frames: the host has their numbers.

Each decoder has a socket, with a thread in the worker. Packets and pictures pass through the start
of the shared memory, one at a time.
"""

import mmap
import socket
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from yoloserve.plugins.cuda import Gpu
from yoloserve.plugins.errors import Error

from ...pipeline.gpu.frame import FrameFormat, GpuFrame, VideoDecoder
from ...pipeline.gpu.nvdec import NvDecoder
from . import wire
from .memory import SharedMemory


class VideoFormat(NamedTuple):
    codec: str
    frames: FrameFormat
    reorders: bool


class RemoteDecoder(VideoDecoder):
    """In a host. The socket stays open until it and all its frames are gone."""

    def __init__(self, address: str, format: VideoFormat) -> None:
        self.unused: deque[int] = deque()  # frames, which the next call frees
        self._format = format.frames
        self._memory = SharedMemory()
        self._connection, _ = wire.connect(address, self._memory, format)
        weakref.finalize(self, self._connection.close)
        self._lock = threading.Lock()

    def decode(self, data: bytes, milliseconds: int) -> list[tuple[GpuFrame, int]]:
        with self._lock:
            self._memory.bytes[: len(data)] = data
            decoded = self._ask("decode", len(data), milliseconds)
        return [(GpuFrame(n, self._format, _Download(self, n)), time) for n, time in decoded]

    def download(self, number: int) -> np.ndarray:
        with self._lock:
            self._ask("download", number)
            return np.ndarray(self._format.shape, np.uint8, self._memory.bytes).copy()

    def close(self) -> None:
        with self._lock, suppress(Error):
            self._ask("close")

    def _ask(self, *question: object) -> Any:
        unused = [self.unused.popleft() for _ in range(len(self.unused))]
        return wire.ask(self._connection, (unused, *question))


class _Download:
    def __init__(self, decoder: RemoteDecoder, number: int) -> None:
        self._decoder, self._number = decoder, number

    def __call__(self) -> np.ndarray:
        return self._decoder.download(self._number)

    def __del__(self) -> None:
        self._decoder.unused.append(self._number)


def serve_decoder(
    connection: socket.socket, memory: mmap.mmap, gpu: Gpu, format: VideoFormat
) -> None:
    """In the worker. Returns when the host hangs up."""
    decoder: NvDecoder | None = NvDecoder(gpu, *format)
    frames: dict[int, GpuFrame] = {}
    reply: object = None
    try:
        while True:
            wire.send(connection, reply)
            unused, *question = wire.receive(connection)
            reply = None
            for number in unused:
                del frames[number]
            try:
                match question:
                    case "decode", length, milliseconds if decoder:
                        decoded = decoder.decode(memory[:length], milliseconds)
                        frames.update((frame.number, frame) for frame, _ in decoded)
                        reply = [(frame.number, time) for frame, time in decoded]
                    case "download", number:
                        memory[: format.frames.nbytes] = frames[number].download().tobytes()
                    case ["close"] if decoder:
                        decoder.close()
                        decoder = None
            except Error as error:
                reply = type(error)(str(error))
    finally:
        if decoder:
            decoder.close()
