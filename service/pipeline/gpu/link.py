"""The way from a `GpuBatcher` to its executor. `server/worker/` has one to another process."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..batcher import DeviceInfo
from .executor import Client, GpuExecutor
from .frame import VideoDecoder, VideoFormat
from .nvdec import LocalDecoder


@dataclass(slots=True)
class Shared:
    """An array that the executor can read, for as long as this is held."""

    array: np.ndarray
    place: int


class Receiver(Protocol):
    def receive(self, answers: bytes) -> None: ...

    def fail_all(self, error: Exception) -> None:
        """The executor is gone, so nothing that was sent will be answered."""


class Link(Protocol):
    """Each record but a cancellation gets one answer. Any thread may call it."""

    info: DeviceInfo

    def start(self, receiver: Receiver) -> None: ...

    def share(self, array: np.ndarray) -> Shared: ...

    def send(self, records: bytes) -> None:
        """All the views of a job go in one call."""

    def open_video(self, video: VideoFormat) -> VideoDecoder: ...

    def check_ready(self) -> None:
        """Raise while it cannot send."""
        return

    def check_health(self, patience: float) -> None: ...

    def close(self) -> None: ...


class LocalLink(Link):
    """To an executor in this process, which it owns."""

    def __init__(self, executor: GpuExecutor) -> None:
        self.info = executor.device.info
        self._executor = executor

    def start(self, receiver: Receiver) -> None:
        self._client = Client(receiver.receive)

    def share(self, array: np.ndarray) -> Shared:
        array = np.ascontiguousarray(array)
        return Shared(array, array.ctypes.data)

    def send(self, records: bytes) -> None:
        self._executor.put(self._client, records)

    def open_video(self, video: VideoFormat) -> VideoDecoder:
        return LocalDecoder(self._executor.device.gpu, video)

    def check_health(self, patience: float) -> None:
        self._executor.check_health(patience)

    def close(self) -> None:
        self._executor.close()
