import threading
import time
from collections.abc import Sequence

from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.model import Model

from ..imaging.nms import detections
from ..results import Found
from .scheduler import Job

CROWDED_SECONDS = 0.2  # a gap between two pictures of a stream is not yet solitude


class CpuLane:
    """Shared by as many threads as there are cores.

    A picture a core gives the most pictures a second, and all cores on one picture the quickest
    answer. So a picture that comes alone gets them all.
    """

    def __init__(self, model: Model, cores: int) -> None:
        self._model = model
        self._narrow = CpuRunner(model, 1)
        self._wide = CpuRunner(model, cores) if cores > 1 else self._narrow
        self._running: set[int] = set()
        self._crowded_until = 0.0

    def process(self, jobs: Sequence[Job]) -> None:
        (job,) = jobs
        self._running.add(threading.get_ident())
        started = time.perf_counter()
        try:
            alone = len(self._running) == 1 and started > self._crowded_until
            runner = self._wide if alone else self._narrow
            (rows,) = runner.run(job.source[None])
        finally:
            if len(self._running) > 1:
                self._crowded_until = time.perf_counter() + CROWDED_SECONDS
            self._running.discard(threading.get_ident())
        ran = time.perf_counter()
        kept = detections(rows, self._model, job.width, job.height, job.query)
        job.seconds.update(network=ran - started, nms=time.perf_counter() - ran)
        job.future.set_result(Found(job.width, job.height, kept, job.seconds))
