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
