"""A replica's or a host's link to one model in its GPU's worker. It outlasts the worker."""

import threading
from contextlib import suppress

import numpy as np

from yoloserve.engines.errors import EngineError
from yoloserve.engines.model import Model

from ...pipeline.batcher import DeviceInfo
from ...pipeline.gpu.frame import VideoDecoder, VideoFormat
from ...pipeline.gpu.link import Link, Receiver, Shared
from . import wire
from .memory import SharedMemory
from .video import RemoteDecoder
from .wire import Channel, WorkerAddress, WorkerAway

RECONNECT_SECONDS = 0.05


class WorkerLink(Link):
    model: Model  # without its weights
    info: DeviceInfo

    def __init__(self, worker: WorkerAddress, version: str) -> None:
        self._worker, self._version = worker, version
        self._memory = SharedMemory()
        self._receiver: Receiver | None = None
        self._closed = threading.Event()
        self._is_outdated = False

    @classmethod
    def open(cls, worker: WorkerAddress, version: str) -> "WorkerLink | None":
        """None if the model does not run on the GPU. Raises `WorkerAway` until it is loaded."""
        link = cls(worker, version)
        return link if link._connect() else None

    def _connect(self) -> bool:
        """Whether the worker runs the model, and does so as the one before it did."""
        connection, reply = wire.connect(self._worker.current(), self._memory, self._version)
        if reply is None or (self._receiver and reply[1] != self.info):
            connection.close()
            return False
        self.model, self.info = reply
        worker = self._worker
        self._channel = Channel(worker.loop, self._on_answers, self._on_end, worker.linger)
        self._channel.open(connection)
        if self._closed.is_set():
            self._channel.close()
        return True

    def _on_answers(self, groups: list[bytes]) -> None:
        assert self._receiver
        for answers in groups:
            self._receiver.receive(answers)
        self._memory.collect()

    def _on_end(self) -> None:
        if self._receiver:
            self._receiver.fail_all(WorkerAway())
        threading.Thread(target=self._reconnect, name="reconnect", daemon=True).start()

    def _reconnect(self) -> None:
        while not self._closed.wait(RECONNECT_SECONDS):
            with suppress(WorkerAway):
                self._is_outdated = not self._connect()
                return

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def share(self, array: np.ndarray) -> Shared:
        return self._memory.share(array)

    def send(self, records: bytes) -> None:
        self.check_ready()
        self._channel.send(records)

    def open_video(self, video: VideoFormat) -> VideoDecoder:
        return RemoteDecoder(self._worker, video)

    def check_ready(self) -> None:
        if not self._channel.is_open:
            raise WorkerAway

    def check_health(self, patience: float) -> None:
        """The worker checks its batches itself, and the hub checks the worker."""
        if self._is_outdated:
            raise EngineError("the GPU's new worker runs the model in another way than the last")

    def close(self) -> None:
        self._closed.set()
        if self._channel.is_open:
            self._channel.close()
