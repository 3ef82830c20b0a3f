"""The sockets to a GPU's worker. Each message has its length in front."""

import asyncio
import mmap
import os
import pickle
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from yoloserve.engines.errors import EngineError

from .memory import SIZE, SharedMemory

LENGTH = struct.Struct("I")
CREDENTIALS = struct.Struct("3i")  # process, user and group


class WorkerAddress(NamedTuple):
    current: Callable[[], str]  # each new worker has another
    loop: asyncio.AbstractEventLoop  # on which its answers are read
    linger: float = 0  # the least seconds between two writes; records gather meanwhile


class WorkerAway(EngineError):
    """The worker has ended, or has yet to load the model."""

    def __init__(self, cause: str = "the GPU's worker is being replaced") -> None:
        super().__init__(cause)


def connect(address: str, memory: SharedMemory, greeting: object) -> tuple[socket.socket, Any]:
    """Gives the worker the memory and a greeting. Returns the socket and the worker's reply."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"\0{address}")
        _require_own_user(connection)
        socket.send_fds(connection, [b"+"], [memory.file])
        send(connection, greeting)
        if isinstance(reply := _receive(connection), Exception):
            raise reply
        return connection, reply
    except BaseException as error:
        connection.close()
        raise WorkerAway() if isinstance(error, OSError) else error from None


def accept(connection: socket.socket) -> tuple[mmap.mmap, Any]:
    """The worker's side of `connect`."""
    _require_own_user(connection)
    _, files, *_ = socket.recv_fds(connection, 1, 1)
    if not files:
        raise ConnectionResetError
    try:
        return mmap.mmap(files[0], SIZE), _receive(connection)
    finally:
        os.close(files[0])


def _require_own_user(connection: socket.socket) -> None:
    """The address is no file, so that no cleaner removes it. So it has no permissions either."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    if CREDENTIALS.unpack(credentials)[1] != os.getuid():
        raise PermissionError


def send(connection: socket.socket, value: object) -> None:
    data = pickle.dumps(value)
    connection.sendall(LENGTH.pack(len(data)) + data)


def _receive(connection: socket.socket) -> Any:
    return pickle.loads(_read(connection, *LENGTH.unpack(_read(connection, LENGTH.size))))


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := connection.recv(size - len(data))):
            raise ConnectionResetError
        data += piece
    return data


class Reader:
    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The messages that are now whole."""
        unread, start, messages = self._unread, 0, []
        unread += data
        while start + LENGTH.size <= len(unread):
            end = start + LENGTH.size + LENGTH.unpack_from(unread, start)[0]
            if end > len(unread):
                break
            messages.append(bytes(unread[start + LENGTH.size : end]))
            start = end
        del unread[:start]
        return messages


class Channel(asyncio.Protocol):
    """Any thread may send, and none waits. Messages of one turn of the loop go in one call."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        on_messages: Callable[[list[bytes]], None],
        on_end: Callable[[], None],
        linger: float = 0,
    ) -> None:
        self.is_open = False
        self._loop, self._on_messages, self._on_end = loop, on_messages, on_end
        self._reader = Reader()
        self._outbox: deque[bytes] = deque()
        self._will_flush = False
        self._linger, self._next_write = linger, 0.0

    def open(self, connection: socket.socket) -> None:
        """From a thread other than the loop's."""
        opening = self._loop.create_unix_connection(lambda: self, sock=connection)
        asyncio.run_coroutine_threadsafe(opening, self._loop).result()

    def connection_made(self, transport: Any) -> None:
        self._transport, self._thread, self.is_open = transport, threading.get_ident(), True

    def send(self, message: bytes) -> None:
        self._outbox.append(LENGTH.pack(len(message)) + message)
        if not self._will_flush:
            self._will_flush = True
            is_on_loop = threading.get_ident() == self._thread  # which then needs no waking
            call = self._loop.call_soon if is_on_loop else self._loop.call_soon_threadsafe
            call(self._flush_when_due)

    def _flush_when_due(self) -> None:
        if (wait := self._next_write - self._loop.time()) > 0:
            self._loop.call_later(wait, self._flush)
        else:
            self._flush()

    def _flush(self) -> None:
        self._will_flush, self._next_write = False, self._loop.time() + self._linger
        data = b"".join([self._outbox.popleft() for _ in range(len(self._outbox))])
        if not self._transport.is_closing():
            self._transport.write(data)

    def data_received(self, data: bytes) -> None:
        if messages := self._reader.feed(data):
            self._on_messages(messages)

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        self._on_end()

    def close(self) -> None:
        with suppress(RuntimeError):  # the loop has ended, and the socket with it
            self._loop.call_soon_threadsafe(self._transport.abort)
