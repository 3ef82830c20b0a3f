"""The order of turns, on the CPU (`Turns`) and on a GPU (`ViewQueue`)."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yoloserve.engines.loaders.sources import load_model
from yoloserve.service.pipeline.gpu.queue import JPEG, READY, ViewQueue
from yoloserve.service.pipeline.gpu.records import Kind, record_type
from yoloserve.service.pipeline.turns import Turns

RECORD = record_type(load_model("codes"))


class Block:
    address = 0


def put(queue, ticket, views=1, kind=Kind.FRAME):
    records = np.zeros(views, RECORD)
    records["ticket"], records["kind"] = ticket, kind
    records["index"] = records["rank"] = range(views)
    queue.put(records, 0, 0)
    if kind == Kind.FRAME:
        queue.place(np.array([ticket]), [Block()], 0)


def run_batch(queue, size):
    queue.remove(batch := queue.take(READY, size))
    return batch.records["ticket"].tolist()


def test_a_job_that_is_cancelled_while_it_is_decoded_gives_up_each_view_once():
    queue = ViewQueue(RECORD)
    put(queue, 1, views=3, kind=Kind.JPEG)
    put(queue, 2, views=2, kind=Kind.JPEG)
    tickets = queue.take(JPEG, 16).records["ticket"]
    assert queue.cancel(np.array([1])).records["index"].tolist() == [1, 2]
    assert queue.place(tickets, [Block(), Block()], 0).records["index"].tolist() == [0]
    assert run_batch(queue, 4) == [2, 2]


@pytest.mark.parametrize("size", [1, 8])
def test_on_a_gpu_photos_and_tiled_requests_get_half_of_the_turns_each(size):
    queue = ViewQueue(RECORD)
    for tiled in range(20):
        put(queue, tiled, views=100)
    first = [ticket for _ in range(64 // size) for ticket in run_batch(queue, size)]
    assert set(first) == set(range(20))
    for photo in range(100, 300):
        put(queue, photo)
    taken = [ticket for _ in range(80 // size) for ticket in run_batch(queue, size)]
    assert [one for one in taken if one >= 100] == list(range(100, 140))
    assert {one for one in taken if one < 100} == set(range(20))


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
