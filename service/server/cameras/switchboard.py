"""What a server's replicas share for their cameras: the leases, and a way to reach each other.

It sees no address and decodes nothing. A frame's JSON passes through only while someone listens.
"""

import asyncio
import itertools
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field

from ...video.cameras.observer import Preview
from ...video.cameras.status import Status
from .leases import Leases

MAIL_SECONDS = 2.0  # a call for mail returns after this long, even with none
PREVIEW_SECONDS = 5.0
MOST_EVENTS = 4096  # that wait for a replica; the oldest go first

Event = tuple[str, bytes]  # a camera's name, and a frame's JSON


@dataclass(slots=True)
class Report:
    """Events travel with the statuses, so no listener sees a count that a crash could undo."""

    node: str
    offers: frozenset[str]  # the cameras that the replica could read
    statuses: dict[str, Status]
    events: list[Event]
    listening: frozenset[str]  # the cameras whose events its clients want


@dataclass(slots=True)
class PreviewOrder:
    ticket: int
    camera: str
    boxes: bool
    width: int | None


@dataclass(slots=True)
class Mail:
    wanted: frozenset[str]  # the cameras whose events anyone wants
    events: list[Event]
    orders: list[PreviewOrder]


@dataclass(slots=True)
class _Mailbox:
    listening: frozenset[str] = frozenset()
    events: deque[Event] = field(default_factory=lambda: deque(maxlen=MOST_EVENTS))
    orders: list[PreviewOrder] = field(default_factory=list)
    has_mail: asyncio.Event = field(default_factory=asyncio.Event)


class Switchboard:
    def __init__(self) -> None:
        self._leases = Leases()
        self._mailboxes: defaultdict[str, _Mailbox] = defaultdict(_Mailbox)
        self._wanted: frozenset[str] = frozenset()
        self._previews: dict[int, asyncio.Future[Preview | None]] = {}  # by ticket
        self._tickets = itertools.count(time.time_ns())  # none is used again after a restart

    async def report(self, replica: str, report: Report) -> dict[str, Status]:
        """Returns the cameras that the replica is to read, each with the status to start from."""
        self._mailboxes[replica].listening = report.listening
        self._pass_on(replica, report.events)
        leases = self._leases.renew(
            replica, report.node, report.offers, report.statuses, time.monotonic()
        )
        self._update_wanted()
        return leases

    async def leave(self, replica: str, report: Report) -> None:
        self._pass_on(replica, report.events)
        self._leases.leave(replica, report.statuses)
        self._update_wanted()

    async def fetch_mail(self, replica: str, wanted: frozenset[str]) -> Mail:
        """Waits for some, unless `wanted` is out of date."""
        box = self._mailboxes[replica]
        if wanted == self._wanted:
            with suppress(TimeoutError):
                await asyncio.wait_for(box.has_mail.wait(), MAIL_SECONDS)
        mail = Mail(self._wanted, list(box.events), box.orders)
        box.has_mail.clear()
        box.events.clear()
        box.orders = []
        return mail

    async def statuses(self, cameras: list[str]) -> dict[str, Status]:
        return self._leases.statuses(cameras, time.monotonic())

    async def preview(self, camera: str, boxes: bool, width: int | None) -> Preview | None:
        """Asks the replica that reads the camera, which answers by calling `deliver`."""
        if (holder := self._leases.holders.get(camera)) is None:
            return None
        ticket, box = next(self._tickets), self._mailboxes[holder]
        self._previews[ticket] = asyncio.get_running_loop().create_future()
        box.orders.append(PreviewOrder(ticket, camera, boxes, width))
        box.has_mail.set()
        try:
            return await asyncio.wait_for(self._previews[ticket], PREVIEW_SECONDS)
        except TimeoutError:
            return None
        finally:
            del self._previews[ticket]

    async def deliver(self, ticket: int, preview: Preview | None) -> None:
        if (waiting := self._previews.get(ticket)) and not waiting.done():
            waiting.set_result(preview)

    def _pass_on(self, sender: str, events: list[Event]) -> None:
        events = [event for event in events if self._leases.holders.get(event[0]) == sender]
        for box in self._mailboxes.values():
            if theirs := [event for event in events if event[0] in box.listening]:
                box.events.extend(theirs)
                box.has_mail.set()

    def _update_wanted(self) -> None:
        for gone in self._mailboxes.keys() - self._leases.members.keys():
            self._mailboxes.pop(gone).has_mail.set()
        wanted = frozenset(name for box in self._mailboxes.values() for name in box.listening)
        if wanted != self._wanted:
            self._wanted = wanted
            for box in self._mailboxes.values():
                box.has_mail.set()
