"""Threads that work through a queue in which requests take turns."""

import threading
import time
from collections.abc import Callable
from typing import Any

from yoloserve.engines.errors import EngineError

from .job import Job
from .turns import Turns

Step = Callable[[Job], None]


class Scheduler:
    def __init__(self, name: str, threads: int) -> None:
        self._waiting = Turns[tuple[Job, Step]]()
        self._changed = threading.Condition()
        self._busy_since: dict[int, float] = {}  # by thread
        self._closed = False
        self._threads = [
            threading.Thread(target=self._work, name=name, daemon=True) for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def __len__(self) -> int:
        return len(self._waiting)

    def put(self, job: Job, *steps: Step) -> None:
        """Each takes a turn. Those of a job that has ended by then are dropped."""
        with self._changed:
            for step in steps:
                self._waiting.put(job.request, (job, step))
            self._changed.notify(len(steps))

    def check_health(self, patience: float) -> None:
        check_durations(self._busy_since, patience)

    def close(self) -> None:
        """Finish what is waiting, then end the threads."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while self._work_once():  # whose picture is freed before this thread waits again
            pass

    def _work_once(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if not self._waiting:
                return False
            job, step = self._waiting.take()
        self._busy_since[threading.get_ident()] = time.perf_counter()
        job.attempt(step)
        del self._busy_since[threading.get_ident()]
        return True


def check_durations(busy_since: dict[Any, float], patience: float) -> None:
    if any(time.perf_counter() - since > patience for since in list(busy_since.values())):
        raise EngineError(f"a batch has been running for over {patience:g} s")
