"""What moves through the pipeline: a job for each image, and views of its picture."""

import threading
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..errors import RequestError
from ..imaging.tiling import Window
from ..query import Query
from ..results import Detections


@dataclass(slots=True, eq=False)
class Job:
    """The work on one image.

    Its future is never marked as running, so a client that hangs up can cancel it at any stage.
    Each stage passes over a job whose future is done.
    """

    request: Hashable  # jobs with the same one share a turn
    query: Query = field(default_factory=Query)
    on_detected: Callable[["Job"], None] = lambda job: None  # called after its last view
    future: Future[Any] = field(default_factory=Future)
    submitted: float = field(default_factory=time.perf_counter)
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    windows: list[Window] = field(default_factory=list)  # of its views; the first is the whole
    detections: dict[int, Detections] = field(default_factory=dict)  # by the view's index
    _has_cpu_nms: bool = False
    _parked: list["View"] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)  # lanes share a job's views

    def add_batch(self, started: float, seconds: Mapping[str, float]) -> None:
        """Count the time of a batch that held some of its views."""
        with self._lock:
            self.seconds.setdefault("queue", started - self.submitted - sum(self.seconds.values()))
            for stage, value in seconds.items():
                self.seconds[stage] = self.seconds.get(stage, 0) + value

    def add_detections(self, index: int, detections: Detections) -> bool:
        """Keep one view's detections, and say whether they were the last."""
        with self._lock:
            self.detections[index] = detections
            return len(self.detections) == len(self.windows)

    def claim_cpu_nms(self, view: "View") -> bool:
        """Whether a view's predictions may wait for the CPU's NMS. If not, the view is parked.

        Predictions take megabytes, so a job has one set waiting. A parked view runs again later.
        """
        with self._lock:
            is_first, self._has_cpu_nms = not self._has_cpu_nms, True
            if not is_first:
                self._parked.append(view)
        if not is_first:
            parked = self._parked  # views hold their job, so they must not outlast it here
            self.future.add_done_callback(lambda _: parked.clear())
        return is_first

    def release_cpu_nms(self) -> None:
        with self._lock:
            self._has_cpu_nms = False

    def unpark(self) -> list["View"]:
        """A parked view, if there is one and it could now have the CPU's NMS."""
        with self._lock:
            if self._has_cpu_nms:
                return []
            views, self._parked[-1:] = self._parked[-1:], []
            return views

    def attempt(self, step: Callable[..., None], *arguments: object) -> None:
        """Call `step(job, *arguments)`, unless the job has ended. An exception fails this job."""
        if self.future.done():
            return
        try:
            step(self, *arguments)
        except Exception as error:
            self.fail(error)

    def succeed(self, result: object) -> None:
        with suppress(InvalidStateError):  # it was cancelled meanwhile
            self.future.set_result(result)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, RequestError):
            error = type(error)(str(error))  # without its traceback, which holds the image
        with suppress(InvalidStateError):
            self.future.set_exception(error)


@dataclass(slots=True)
class View:
    """A rectangle of a decoded picture: the whole of it, or a tile."""

    job: Job
    index: int  # into the job's windows
    pixels: Any  # where the device keeps them: see `Device.place`

    @property
    def window(self) -> Window:
        return self.job.windows[self.index]
