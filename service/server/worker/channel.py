"""Python objects, both ways over a Unix socket that only our own processes may open.

A system call gives up the interpreter's lock, and getting it back is slow in a busy process. So all
the messages that are waiting go in one call, and are read in one.
"""

import pickle
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

LENGTH = struct.Struct("Q")
MOST_AT_ONCE = 16  # messages, as each may be a large upload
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
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._writer = threading.Thread(target=self._write, name="channel", daemon=True)
        self._writer.start()

    def send(self, message: object) -> None:
        self._outbox.put(message)

    def receive(self) -> Iterator[Any]:
        """The messages, until either end hangs up. Raises TimeoutError if the other is frozen."""
        try:
            while True:
                (length,) = LENGTH.unpack(self._read(LENGTH.size))
                yield from pickle.loads(self._read(length))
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

    def _read(self, length: int) -> bytes:
        data = b""
        while len(data) < length:  # only a signal makes it go round again
            if not (piece := self._socket.recv(length - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += piece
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
        data = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
        self._socket.sendall(LENGTH.pack(len(data)) + data)
        return True
