"""Lets the requests that a busy event loop has read go on to the pipeline together.

The pipeline's threads and the event loop share the interpreter's lock, and each hand-over of it
costs about as much as a tenth of a request. A batch needs several, whatever its size. If requests
went on one by one, the pipeline would run small batches, and slow the loop that feeds it.
"""

import asyncio

TURNS = 6  # of the loop: about as many as a request takes from its socket to here
ENOUGH = 16  # requests, which fill a batch


class Gathering:
    """It counts the loop's turns and not time. They take microseconds when the loop is idle."""

    def __init__(self) -> None:
        self._waiting: list[asyncio.Future[None]] = []

    async def join(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._count_down, TURNS)
        self._waiting.append(released := loop.create_future())
        await released

    def _count_down(self, turns: int) -> None:
        if turns and len(self._waiting) < ENOUGH:
            asyncio.get_running_loop().call_soon(self._count_down, turns - 1)
            return
        for released in self._waiting:
            if not released.cancelled():
                released.set_result(None)
        self._waiting.clear()
