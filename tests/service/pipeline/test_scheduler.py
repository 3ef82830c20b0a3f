import queue

import pytest

from tests.support.server import wait_until
from yoloserve.engines.errors import EngineError
from yoloserve.plugins.errors import CudaError
from yoloserve.service.pipeline.scheduler import Batcher, Job
from yoloserve.service.query import Query


class SteppedLane:
    """Reports each batch, then waits to be told how it ends."""

    def __init__(self):
        self.batches, self.outcomes = queue.Queue(), queue.Queue()

    def process(self, jobs):
        self.batches.put([job.source for job in jobs])
        if error := self.outcomes.get(timeout=60):
            raise error
        for job in jobs:
            job.future.set_result(job.source)

    def next(self):
        return self.batches.get(timeout=60)


def start(lanes=1):
    lane = SteppedLane()
    return lane, Batcher([lane] * lanes, [1, 4, 8], lambda size: None)


def jobs(numbers, side=1):
    return [Job(number, side, side, Query()) for number in numbers]


def test_a_lone_job_runs_at_once_and_the_rest_form_batches():
    lane, batcher = start()
    batcher.put(*jobs([0]))
    assert lane.next() == [0]
    waiting = jobs(range(1, 14))
    waiting[1].future.cancel()
    batcher.put(*waiting)
    for expected in ([1, 3, 4, 5, 6, 7, 8], [9, 10, 11, 12], [13]):
        lane.outcomes.put(None)
        assert lane.next() == expected
    lane.outcomes.put(None)
    batcher.close()
    assert waiting[-1].future.result() == 13


def test_a_second_lane_starts_only_for_half_a_batch():
    lane, batcher = start(lanes=2)
    batcher.put(*jobs([0]))
    assert lane.next() == [0]
    for job in jobs([1, 2, 3, 4]):
        batcher.put(job)
    assert lane.next() == [1, 2, 3, 4]
    batcher.put(*jobs([5]))
    for _ in range(3):
        lane.outcomes.put(None)
    assert lane.next() == [5]


def test_large_pictures_make_smaller_batches():
    lane, batcher = start()
    batcher.put(*jobs(range(8), side=4000))
    assert lane.next() == [0, 1, 2]
    for _ in range(8):
        lane.outcomes.put(None)


def test_a_hang_or_a_lost_gpu_fails_the_health_check():
    lane, batcher = start()
    (job,) = jobs([0])
    batcher.put(job)
    lane.next()
    batcher.check_health(patience=600)
    with pytest.raises(EngineError, match="running for over"):
        batcher.check_health(patience=0)
    lane.outcomes.put(CudaError("CUDA_ERROR_ILLEGAL_ADDRESS"))
    wait_until(job.future.done)
    assert isinstance(job.future.exception(), CudaError)
    with pytest.raises(EngineError, match="ILLEGAL_ADDRESS"):
        batcher.check_health(patience=600)
