"""A process of a pool, from both sides. It runs the one function that its parent sends it.

Not `multiprocessing`'s: those are in the terminal's process group, where each would print a
traceback for Ctrl-C, and they outlive a parent that is killed.
"""

import gc
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, NamedTuple

from yoloserve.plugins.errors import Error


class Logged(NamedTuple):
    level: int
    text: str


class ChildEnded(Error):
    pass


class Child:
    def __init__(self, imports: str, environment: Mapping[str, str]) -> None:
        """It `imports` that module at once, while the parent is still preparing the model."""
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import main; main()", imports],
                stdout=theirs.fileno(),
                close_fds=False,  # an input may be named /dev/fd/63
                env={**os.environ, **environment},
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())

    def fileno(self) -> int:
        return self._connection.fileno()

    def send(self, message: object) -> None:
        with suppress(OSError):  # it has ended, which `receive` will say
            self._connection.send(message)

    def receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
        if status == -signal.SIGKILL:
            raise ChildEnded("a process of this command was killed, perhaps for lack of memory")
        raise ChildEnded(f"a process of this command ended with status {status}")

    def kill(self) -> None:
        """With any build that it has started. It writes no file of the user's."""
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._connection.close()


class Parent(logging.Handler):
    """The child's side. It passes warnings on."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._connection = Connection(os.dup(1))
        os.dup2(2, 1)  # what a library prints must not get among the messages
        self._received = SimpleQueue[bytes]()
        self._sending = threading.Lock()
        threading.Thread(target=self._read, name="parent", daemon=True).start()

    def receive(self) -> Any:
        return pickle.loads(self._received.get())

    def send(self, message: object) -> None:
        """It waits while the parent is not reading."""
        with self._sending, suppress(OSError):  # the parent is gone, which `_read` sees to
            self._connection.send(message)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(Logged(record.levelno, record.getMessage()))

    def _read(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._received.put(self._connection.recv_bytes())
        os.killpg(0, signal.SIGKILL)  # the group that this process leads


def main() -> None:
    parent = Parent()
    logging.getLogger("yoloserve").addHandler(parent)
    gc.disable()  # as for the command's own imports
    import_module(sys.argv[1])
    gc.freeze()
    gc.enable()
    parent.receive()(parent)
