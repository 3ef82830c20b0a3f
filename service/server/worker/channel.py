"""Python objects, both ways over a Unix socket that only our own processes may open.

A system call gives up the interpreter's lock, and getting it back is slow in a busy process. So all
the messages that are waiting go in one call, and are read in one. Arrays and
`PickleBuffer`s travel beside the pickle, so that no picture is copied under that lock.
"""

import pickle
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

HEADER = struct.Struct("QQ")  # how many parts follow, and their bytes
MOST_AT_ONCE = 16  # messages, as the memory of their pictures is freed together
HEARTBEAT_SECONDS = 1
SILENT_SECONDS = 15  # Ray gives a frozen replica as long
_END = object()


class Channel:
    """Any thread may send, and none waits for that. One thread receives."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        # Python's own `settimeout` would split a long read or write into many calls.
        timeval = struct.pack("ll", SILENT_SECONDS, 0)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)  # or Linux's limit
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._writer = threading.Thread(target=self._write, name="channel", daemon=True)
        self._writer.start()

    def send(self, message: object) -> None:
        self._outbox.put(message)

    def receive(self) -> Iterator[Any]:
        """The messages, until either end hangs up. Raises TimeoutError if the other is frozen."""
        try:
            while True:
                yield from self._read_messages()
        except BlockingIOError:
            raise TimeoutError(f"it has been silent for {SILENT_SECONDS} s") from None
        except (EOFError, ConnectionError):
            pass
        finally:
            self.hang_up()
            self._writer.join()
            self._socket.close()

    def hang_up(self) -> None:
        self._outbox.put(_END)
        with suppress(OSError):  # it is closed already
            self._socket.shutdown(socket.SHUT_RDWR)

    def _read_messages(self) -> list[Any]:
        count, total = HEADER.unpack(self._read(HEADER.size))
        sizes = struct.Struct(f"{count}Q")
        data = self._read(sizes.size + total)
        edges = accumulate(sizes.unpack_from(data), initial=sizes.size)
        pickled, *buffers = [data[start:end] for start, end in pairwise(edges)]
        return pickle.loads(pickled, buffers=buffers)

    def _read(self, size: int) -> memoryview:
        data = rest = np.empty(size, np.uint8).data
        while rest:  # only a signal makes it go round again
            if not (received := self._socket.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[received:]
        return data

    def _write(self) -> None:
        try:
            with suppress(ConnectionError):
                while self._write_waiting():
                    pass
        finally:
            self.hang_up()

    def _write_waiting(self) -> bool:
        """Whether the channel is still open. With nothing to send, it sends an empty list."""
        messages = []
        with suppress(Empty):
            messages.append(self._outbox.get(timeout=HEARTBEAT_SECONDS))
            while len(messages) < MOST_AT_ONCE:
                messages.append(self._outbox.get_nowait())
        if any(message is _END for message in messages):
            return False
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(messages, protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
        sizes = [len(part) for part in parts]
        head = HEADER.pack(len(sizes), sum(sizes)) + struct.pack(f"{len(sizes)}Q", *sizes)
        self._write_all([memoryview(head), *parts])
        return True

    def _write_all(self, parts: list[memoryview]) -> None:
        while parts:  # only a signal makes it go round again
            sent = self._socket.sendmsg(parts)
            while parts and sent >= len(parts[0]):
                sent -= len(parts.pop(0))
            if sent:
                parts[0] = parts[0][sent:]
