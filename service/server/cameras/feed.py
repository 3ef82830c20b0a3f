"""Stored events for this replica's streams. They share one read of the newest ones."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...errors import Unavailable
from ...store.records import EventPage, EventQuery
from ...store.store import Store
from ..condition import Condition
from ..member import Member
from .listeners import QUIET_SECONDS

KEPT_EVENTS = 4096  # a stream that is further behind reads the store for itself
RETRY_SECONDS = 1.0
AHEAD_SECONDS = 0.05  # that a stream waits for the shared read to catch up with it


class EventFeed:
    def __init__(self, member: Member) -> None:
        self.count = 0  # of streams
        self._member = member
        self._recent: deque[dict[str, Any]] = deque()
        self._span: tuple[int, int] | None = None  # `_recent` has all after the one up to the other
        self._reading: asyncio.Task[None] | None = None
        self._changed, self._closed = Condition(), False

    async def follow(self, query: EventQuery) -> AsyncGenerator[EventPage, None]:
        """Yields the events after the query's, or none after a quiet while. Ends at `close`."""
        self.count += 1
        after = query.after
        try:
            while not self._closed:
                if self._span and self._span[0] <= after <= self._span[1]:
                    page = await self._next_recent(query, after)
                else:
                    try:
                        page = await self._read(replace(query, after=after))
                    except Unavailable:
                        await asyncio.sleep(RETRY_SECONDS)
                        page = EventPage([], after)
                    else:
                        if self._reading is None and len(page.events) < query.limit:
                            self._span = page.read_to, page.read_to
                            self._reading = asyncio.create_task(self._keep_reading(page.read_to))
                        elif self._span and page.read_to > self._span[1] and not page.events:
                            await asyncio.sleep(AHEAD_SECONDS)
                after = page.read_to
                yield page
        finally:
            self.count -= 1
            if not self.count and self._reading:
                self._reading.cancel()
                self._reading = self._span = None
                self._recent.clear()

    def close(self) -> None:
        self._closed = True
        self._changed.notify()

    async def _next_recent(self, query: EventQuery, after: int) -> EventPage:
        with suppress(TimeoutError):
            async with asyncio.timeout(QUIET_SECONDS):
                while self._span and self._span[0] <= after <= self._span[1] and not self._closed:
                    events, after = self._recent_after(after, query), self._span[1]
                    if events:
                        return EventPage(events, after)
                    await self._changed.wait()
        return EventPage([], after)

    def _recent_after(self, after: int, query: EventQuery) -> list[dict[str, Any]]:
        newer = itertools.takewhile(lambda event: event["id"] > after, reversed(self._recent))
        return list(filter(query.matches, newer))[::-1]

    async def _keep_reading(self, after: int) -> None:
        first = after
        while not self._closed:
            try:
                await self._member.ask("wait_for_events", after)
                page = await self._read(EventQuery(after=after))
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            if page.read_to < after:  # the store has begun anew, so the clients must too
                self._recent.clear()
                first = page.read_to
            self._recent += page.events
            while len(self._recent) > KEPT_EVENTS:
                first = self._recent.popleft()["id"]
            self._span = first, (after := page.read_to)
            self._changed.notify()

    async def _read(self, query: EventQuery) -> EventPage:
        return await self._member.ask("read", Store.events, query)
