import asyncio
from collections.abc import Callable
from contextlib import suppress


async def wait_at_most(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):  # `asyncio.wait_for` can swallow a cancellation
            await event.wait()


class Condition:
    """Like asyncio's, but with no lock: all is on one loop, so plain functions can notify."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def wait(self, seconds: float | None = None) -> None:
        """Until the next `notify`, or for that long."""
        await wait_at_most(self._event, seconds)

    async def wait_for(self, is_met: Callable[[], bool], seconds: float | None = None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_met():
                    await self._event.wait()
        return is_met()
