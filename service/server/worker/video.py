"""A camera's decoder, which is in the GPU's worker. So are its frames: the host has their numbers.

A few decoders share a socket, and a thread in the worker. That takes all the packets that wait as
one batch, so the further the worker falls behind, the less each frame costs it.
"""

import itertools
import mmap
import pickle
import socket
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from time import perf_counter, sleep
from typing import Any

import numpy as np

from yoloserve.plugins.cuda import Gpu
from yoloserve.plugins.errors import Error

from ...pipeline.gpu.frame import GpuFrame, VideoDecoder, VideoFormat
from ...pipeline.gpu.nvdec import DecoderGroup, NvDecoder
from . import wire
from .memory import SharedMemory

GREETING = "video"
PIXELS_EACH = 8 * 1920 * 1088  # of a thread's cameras; it decodes 600 frames of 1080p a second
# The driver frees one decoder at a time, in about 30 ms, and Python waits meanwhile. When many
# cameras go down together, these pauses let the event loop answer health checks in between.
CLOSING_PAUSE = 0.05  # seconds
# Each batch costs the worker's interpreter the same. So its cameras' threads together take at most
# this many a second, and each waits longer between batches when there are many.
BATCHES_A_SECOND = 1200

_camera_servers: set["VideoServer"] = set()
_closing = threading.Lock()
_connections: list["_Connection"] = []  # that have decoders
_lock = threading.Lock()


class _Connection:
    """In a host. It stays open for as long as a decoder or a frame of it is held."""

    def __init__(self, worker: wire.WorkerAddress) -> None:
        self.address, self.pixels = worker.current(), 0
        self.memory = SharedMemory()
        self.unused: deque[int] = deque()  # frames, which the next call frees
        self.numbers = itertools.count()
        replies: dict[int, Future[Any]] = {}  # by the call's number
        self._replies = replies

        def on_messages(messages: list[bytes]) -> None:
            for number, reply in (pair for message in messages for pair in pickle.loads(message)):
                replies[number].set_result(reply)

        def on_end() -> None:
            for waiting in replies.copy().values():
                with suppress(InvalidStateError):
                    waiting.set_result(wire.WorkerAway())

        connection, _ = wire.connect(self.address, self.memory, GREETING)
        self.channel = wire.Channel(worker.loop, on_messages, on_end)
        self.channel.open(connection)

    def call(self, *question: object) -> Any:
        number, unused = next(self.numbers), []
        with suppress(IndexError):
            while True:
                unused.append(self.unused.popleft())
        self._replies[number] = waiting = Future[Any]()
        self.channel.send(pickle.dumps((number, unused, *question)))
        reply = waiting.result() if self.channel.is_open else wire.WorkerAway()
        del self._replies[number]
        if isinstance(reply, Exception):
            raise reply
        return reply

    def __del__(self) -> None:
        if hasattr(self, "channel"):
            self.channel.close()


class RemoteDecoder(VideoDecoder):
    def __init__(self, worker: wire.WorkerAddress, video: VideoFormat) -> None:
        self._pixels = PIXELS_EACH if video.is_file else video.frames.width * video.frames.height
        with _lock:
            usable = (one for one in _connections if one.channel.is_open)
            usable = (one for one in usable if one.address == worker.current())
            connection = next(
                (one for one in usable if one.pixels + self._pixels <= PIXELS_EACH), None
            )
            if connection is None:
                _connections.append(connection := _Connection(worker))
            connection.pixels += self._pixels
        self._connection, self._format, self._key = (
            connection,
            video.frames,
            next(connection.numbers),
        )
        try:
            connection.call("open", self._key, video)
        except Error:
            self.close()
            raise

    def decode(self, data: bytes, milliseconds: int) -> list[tuple[GpuFrame, int]]:
        connection = self._connection
        connection.memory.collect()
        packet = connection.memory.share(np.frombuffer(data, np.uint8))
        decoded = connection.call("decode", self._key, packet.place, len(data), milliseconds)
        return [(self._frame(number), time) for number, time in decoded]

    def decode_many(self, packets: Sequence[tuple[bytes, int]]) -> list[GpuFrame]:
        connection = self._connection
        connection.memory.collect()
        joined = b"".join([data for data, _ in packets])
        shared = connection.memory.share(np.frombuffer(joined, np.uint8))
        sizes = [(len(data), time) for data, time in packets]
        numbers = connection.call("decode_many", self._key, shared.place, sizes)
        return list(map(self._frame, numbers))

    def _frame(self, number: int) -> GpuFrame:
        download = _Download(self._connection, number, self._format.shape)
        return GpuFrame(number, self._format, download)

    def close(self) -> None:
        with suppress(Error):
            self._connection.call("close", self._key)
        with _lock:
            self._connection.pixels -= self._pixels
            if not self._connection.pixels:
                _connections.remove(self._connection)


class _Download:
    def __init__(self, connection: _Connection, number: int, shape: tuple[int, int]) -> None:
        self._connection, self._number, self._shape = connection, number, shape

    def __call__(self) -> np.ndarray:
        planes = self._connection.memory.share(np.zeros(self._shape, np.uint8))
        self._connection.call("download", self._number, planes.place)
        return planes.array.copy()

    def __del__(self) -> None:
        self._connection.unused.append(self._number)


class VideoServer:
    """In the worker: the other end of a `_Connection`. Its first five methods are the calls."""

    def __init__(self, memory: mmap.mmap, gpu: Gpu) -> None:
        self._memory = np.frombuffer(memory, np.uint8)
        self._start = self._memory.ctypes.data
        self._group = DecoderGroup(gpu)
        self._decoders: dict[int, NvDecoder] = {}
        self._frames: dict[int, GpuFrame] = {}

    def open(self, key: int, video: VideoFormat) -> None:
        self._decoders[key] = self._group.open(video)
        if not video.is_file:
            _camera_servers.add(self)

    def decode(self, key: int, place: int, length: int, time: int) -> list[tuple[int, int]]:
        decoded = self._group.decode(self._decoders[key], self._start + place, length, time)
        self._frames.update({frame.number: frame for frame, _ in decoded})
        return [(frame.number, time) for frame, time in decoded]

    def decode_many(self, key: int, place: int, sizes: list[tuple[int, int]]) -> list[int]:
        """The packets lie one after another. `sizes` has each one's length and time."""
        starts = itertools.accumulate([length for length, _ in sizes], initial=self._start + place)
        packets = [(start, *size) for start, size in zip(starts, sizes, strict=False)]
        frames = self._group.decode_many(self._decoders[key], packets)
        self._frames.update({frame.number: frame for frame in frames})
        return [frame.number for frame in frames]

    def download(self, number: int, place: int) -> None:
        planes = self._frames[number].download()
        self._memory[place : place + planes.size] = planes.ravel()

    def close(self, key: int) -> None:
        if decoder := self._decoders.pop(key, None):
            with _closing:
                decoder.close()
                sleep(CLOSING_PAUSE if self in _camera_servers else 0)

    def serve(self, connection: socket.socket, busy_since: dict[object, float]) -> None:
        """Returns when the host hangs up."""
        reader = wire.Reader()
        with closing(self._group):
            try:
                wire.send(connection, None)
                while data := connection.recv(1 << 16):
                    busy_since[self] = began = perf_counter()
                    replies = [self._answer(*pickle.loads(call)) for call in reader.feed(data)]
                    self._group.finish()
                    del busy_since[self]
                    wire.send(connection, replies)
                    rest = began + len(_camera_servers) / BATCHES_A_SECOND - perf_counter()
                    if rest > 0 and self in _camera_servers:
                        sleep(rest)
            finally:
                busy_since.pop(self, None)
                for key in list(self._decoders):
                    self.close(key)
                _camera_servers.discard(self)

    def _answer(self, number: int, unused: list[int], method: str, *arguments: object) -> object:
        for frame in unused:
            del self._frames[frame]
        try:
            return number, getattr(self, method)(*arguments)
        except Error as error:
            return number, type(error)(str(error))
