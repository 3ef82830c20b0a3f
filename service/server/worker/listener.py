"""The worker's side: it listens, and joins each link to its model's executor."""

import mmap
import secrets
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from weakref import WeakSet

import numpy as np

from yoloserve.plugins.errors import Error

from ...pipeline.gpu.executor import Client, GpuExecutor
from ...pipeline.local import LocalPipeline
from ...pipeline.pipeline import Pipeline
from . import video, wire


class Listener:
    def __init__(
        self, pipelines: Callable[[], Mapping[str, Pipeline]], users: dict[object, str | None]
    ) -> None:
        """`pipelines` gives those that are loaded, by version. Each link stands in `users`."""
        self.address = f"yoloserve-{secrets.token_hex(16)}"
        self.decoding_since: dict[object, float] = {}
        self._pipelines, self._users = pipelines, users
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self.address}")
        self._listener.listen(socket.SOMAXCONN)
        self._connections: set[socket.socket] = set()
        self._decoding = WeakSet[threading.Thread]()

    def start(self) -> None:
        threading.Thread(target=self._accept, name="accept", daemon=True).start()

    def close(self) -> None:
        for connection in [self._listener, *self._connections]:
            with suppress(OSError):  # it has just been closed
                connection.shutdown(socket.SHUT_RDWR)

    def join(self) -> None:
        """After `close`. A process should not end while its threads are freeing their decoders."""
        for thread in self._decoding.copy():
            thread.join()

    def _accept(self) -> None:
        with self._listener, suppress(OSError):  # `close` ends it so
            while True:
                connection, _ = self._listener.accept()
                self._connections.add(connection)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            memory, greeting = wire.accept(connection)
            try:
                if greeting == video.GREETING:
                    gpu = self._any_executor().device.gpu
                    self._decoding.add(threading.current_thread())
                    video.VideoServer(memory, gpu).serve(connection, self.decoding_since)
                else:
                    self._serve_link(connection, memory, greeting)
            except Error as error:
                wire.send(connection, type(error)(str(error)))
        self._connections.discard(connection)

    def _any_executor(self) -> GpuExecutor:
        for pipeline in self._pipelines().values():
            if isinstance(pipeline, LocalPipeline) and pipeline.executor:
                return pipeline.executor
        raise wire.WorkerAway

    def _serve_link(self, connection: socket.socket, memory: mmap.mmap, version: str) -> None:
        """Returns when the other end has hung up."""
        self._users[connection] = version
        try:
            pipeline = self._pipelines().get(version)
            if not isinstance(pipeline, LocalPipeline):
                raise wire.WorkerAway
            if not (executor := pipeline.executor):
                wire.send(connection, None)
                return
            wire.send(connection, (pipeline.model.without_weights(), pipeline.device))
            ended = threading.Event()

            def on_end() -> None:
                executor.drop(client)
                ended.set()

            channel = wire.Channel(
                executor.loop, lambda records: executor.put(client, b"".join(records)), on_end
            )
            client = Client(channel.send, memory, np.frombuffer(memory, np.uint8, 1).ctypes.data)
            channel.open(connection.dup())
            ended.wait()
        finally:
            del self._users[connection]
