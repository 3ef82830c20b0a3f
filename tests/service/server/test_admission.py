"""The rules by which a replica takes on images and bodies."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from yoloserve.service.errors import Busy, Full
from yoloserve.service.server import admission
from yoloserve.service.server.admission import Bodies, Body, Displaced, ImageQueue, Refusals


@pytest.mark.parametrize(
    ("held", "more", "refusal"),
    [
        ([1] * 63, 1, None),
        ([1] * 64, 1, Full),
        ([1] * 63, 64, None),
        ([1] * 64, 64, Full),
        ([64] + [1] * 62, 1, None),
        ([64] + [1] * 63, 1, Full),
        ([32], 64, None),
        ([64], 64, Busy),  # it is only too big, so the proxy is to hold no others back
        ([64], 60, Busy),
        ([64, 55], 2, Full),
        ([64, 55], 1, None),
        ([], 1000, None),
    ],
)
def test_the_largest_request_takes_one_place(held, more, refusal):
    queue = ImageQueue(places=64)
    with ExitStack() as stack:
        for images in held:
            stack.enter_context(queue.admit(images))
        if refusal:
            with pytest.raises(Busy) as raised:
                stack.enter_context(queue.admit(more))
            assert (raised.type, queue.images) == (refusal, sum(held))
        else:
            stack.enter_context(queue.admit(more))
            assert queue.images == sum(held) + more
    assert queue.images == 0


def start(bodies, size, interrupted, has_key=False, age=1):
    body = Body(has_key)
    body.started -= age
    bodies.start_upload(body, interrupt=lambda: interrupted.append(body))
    assert bodies.take(body, size)
    return body


def test_uploads_without_the_key_leave_the_whole_budget_to_those_with_it():
    bodies, interrupted = Bodies(largest=100, places=64), []
    keyless = [start(bodies, 100, interrupted, age=10 - number) for number in range(10)]
    assert interrupted == keyless[:8]
    keyed = [start(bodies, 100, interrupted, has_key=True) for _ in range(4)]
    assert not bodies.take(keyed[0], 1)
    assert not bodies.accept_key(keyless[-1])
    bodies.release(keyed[1])
    assert bodies.accept_key(keyless[-1])
    start(bodies, 100, interrupted)  # in the room that it has left
    assert interrupted == keyless[:8]


def test_a_small_or_quick_upload_outlasts_large_stalled_ones():
    bodies, interrupted = Bodies(largest=100, places=64), []
    start(bodies, 1, interrupted, age=60)
    start(bodies, 100, interrupted, age=0)
    stalled = start(bodies, 99, interrupted, age=30)
    start(bodies, 1, interrupted, age=0)
    assert interrupted == [stalled]
    with pytest.raises(Displaced):
        bodies.take(stalled, 1)


@pytest.mark.parametrize(("places", "most"), [(64, 128), (256, 256)])
def test_only_so_many_uploads_without_the_key_are_under_way(places, most):
    bodies, interrupted = Bodies(largest=100, places=places), []
    started = [start(bodies, 0, interrupted) for _ in range(1000)]
    assert (bodies.uploading, interrupted) == (most, started[:-most])


def test_refusals_wait_for_what_earlier_ones_cost(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 100)
    monkeypatch.setattr(admission, "time", clock)
    refusals = Refusals()
    costs = [(0, 0), (64 << 20, 0), (0, 0.1)] + [(32 << 20, 0)] * 300
    with ExitStack() as stack:
        waits = [stack.enter_context(refusals.turn(size, parsing)) for size, parsing in costs]
    assert waits[:4] == pytest.approx([0, 0.02, 2.02, 4.02])
    assert (waits[255], waits[256], refusals.waiting) == (10, 0, 0)
    clock.monotonic = lambda: 111
    with refusals.turn(size=0, parsing_seconds=0) as wait:
        assert wait == 0
