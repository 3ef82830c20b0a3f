"""The rules by which a replica takes on images and bodies."""

from contextlib import ExitStack

import pytest

from yoloserve.service.errors import Busy, Full
from yoloserve.service.server.admission import ImageQueue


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
