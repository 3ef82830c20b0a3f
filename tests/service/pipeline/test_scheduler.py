import queue
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.server import wait_until
from yoloserve.engines.errors import EngineError
from yoloserve.plugins.errors import CudaError, OutOfGpuMemory
from yoloserve.service.pipeline.job import Job
from yoloserve.service.pipeline.scheduler import Scheduler
from yoloserve.service.pipeline.turns import Turns


@dataclass
class Item:
    job: Job
    name: object


class SteppedWorker:
    """Reports each batch, then waits to be told how it ends."""

    def __init__(self):
        self.batches, self.outcomes = queue.Queue(), queue.Queue()

    def __call__(self, items):
        self.batches.put([item.name for item in items])
        if error := self.outcomes.get(timeout=60):
            raise error

    def next(self):
        return self.batches.get(timeout=60)


def start(workers=1):
    worker = SteppedWorker()
    return worker, Scheduler("test", [worker] * workers, [1, 4, 8], least_when_busy=4)


def items(names):
    return [Item(Job(request=name), name) for name in names]


def test_a_lone_item_runs_at_once_and_the_rest_form_batches_without_the_cancelled():
    worker, scheduler = start()
    scheduler.put(items([0]))
    assert worker.next() == [0]
    waiting = items(range(1, 15))
    waiting[1].job.future.cancel()
    scheduler.put(waiting)
    for expected in ([1, 3, 4, 5, 6, 7, 8, 9], [10, 11, 12, 13], [14]):
        worker.outcomes.put(None)
        assert worker.next() == expected
    worker.outcomes.put(None)
    scheduler.close()


def test_a_second_worker_starts_only_for_enough_items():
    worker, scheduler = start(workers=2)
    scheduler.put(items([0]))
    assert worker.next() == [0]
    for item in items([1, 2, 3, 4]):
        scheduler.put([item])
    assert worker.next() == [1, 2, 3, 4]
    scheduler.put(items([5]))
    for _ in range(3):
        worker.outcomes.put(None)
    assert worker.next() == [5]
    scheduler.close()


def test_a_small_batch_grows_during_a_hold_but_never_waits_for_a_second_one():
    worker, scheduler = start()
    with scheduler.holding():
        with scheduler.holding():
            for item in items([0, 1, 2]):
                scheduler.put([item])
            with pytest.raises(queue.Empty):
                worker.batches.get(timeout=0.1)
        assert worker.next() == [0, 1, 2]
    worker.outcomes.put(None)
    scheduler.close()


def test_a_hang_or_a_lost_gpu_fails_the_health_check_and_a_full_one_does_not():
    worker, scheduler = start()
    for error in (OutOfGpuMemory("full"), CudaError("CUDA_ERROR_ILLEGAL_ADDRESS")):
        (item,) = items([0])
        scheduler.put([item])
        worker.next()
        scheduler.check_health(patience=600)
        with pytest.raises(EngineError, match="running for over"):
            scheduler.check_health(patience=0)
        worker.outcomes.put(error)
        wait_until(item.job.future.done)
        assert item.job.future.exception() is error
    with pytest.raises(EngineError, match="ILLEGAL_ADDRESS"):
        scheduler.check_health(patience=600)


def test_a_photo_passes_any_number_of_tiled_requests():
    turns = Turns()
    for request in range(20):
        for _ in range(100):
            turns.put(request, request)
    assert {turns.take() for _ in range(60)} == set(range(20))
    turns.put("photo", "photo")
    assert "photo" in (turns.take(), turns.take())


def test_a_stream_of_photos_leaves_a_tiled_request_every_second_turn():
    turns, taken = Turns(), []
    for _ in range(10):
        turns.put("tiled", "tile")
    for number in range(20):
        turns.put(number, "photo")
        turns.put(-1 - number, "photo")
        taken.append(turns.take())
    assert taken.count("tile") == 10


@given(st.lists(st.one_of(st.none(), st.integers(0, 4))))
def test_every_item_comes_out_once_and_in_its_requests_order(steps):
    turns, put, taken = Turns(), [], []
    for number, request in enumerate(steps):
        if request is not None:
            put.append((request, number))
            turns.put(request, put[-1])
        elif turns:
            taken.append(turns.take())
    taken += [turns.take() for _ in range(len(turns))]
    assert sorted(taken, key=lambda item: item[0]) == sorted(put)
