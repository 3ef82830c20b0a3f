"""The cameras as a replica sees them: through the hub, and for a preview through their host."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ...errors import Busy, NotFound, Unavailable
from ...video.cameras.config import CameraConfig
from ...video.cameras.observer import Preview
from ...video.cameras.status import Status
from ..hub.messages import HUB, CameraChange
from ..member import ASK_SECONDS, Member
from ..worker.wire import WorkerAway
from .feed import EventFeed
from .listeners import Listeners

GATHER_SECONDS = 0.03  # between calls for frames, so that each carries many
DRAIN_SECONDS = 0.5
MOST_STREAMS = 1024


class CameraView:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._has_listeners = asyncio.Event()
        self.listeners = Listeners(on_change=self._on_listeners)
        self.feed = EventFeed(member)

    @property
    def names(self) -> list[str]:
        return list(self._member.orders.hosts)

    @property
    def streams(self) -> int:
        return self.listeners.count + self.feed.count

    def require_room(self) -> None:
        if self.streams >= MOST_STREAMS:
            raise Busy(f"this replica has {MOST_STREAMS} readers of events, the limit")

    def require(self, name: str) -> None:
        if name not in self._member.orders.hosts:
            raise NotFound(f"there is no camera {name[:100]!r}; GET /cameras lists them")

    async def all(self) -> list[tuple[CameraConfig, Status]]:
        return await self._member.ask("cameras")

    @property
    def file_error(self) -> str | None:
        listing = self._member.roster.listings.get(self._member.identity.launch)
        return listing.error if listing else None

    async def put(self, name: str, body: object) -> CameraChange:
        return await self._member.ask("put_camera", name, body)

    async def delete(self, name: str) -> CameraChange:
        return await self._member.ask("delete_camera", name)

    async def preview(self, name: str, boxes: bool, width: int | None) -> Preview:
        self.require(name)
        if host := self._member.orders.hosts[name]:
            with suppress(TimeoutError, Unavailable, WorkerAway):  # a frame is lost with its worker
                drawing = self._member.call(host, "preview", name, boxes, width)
                if preview := await asyncio.wait_for(drawing, ASK_SECONDS):
                    return preview
        if self._member.roster.is_known and not self._member.roster.has_been_read:
            raise Unavailable(
                "no picture is shown until the store is back, as it may have privacy masks; "
                "`store` in GET /cameras says why it is away"
            )
        raise Unavailable(f"the camera {name} has no picture yet; see GET /cameras, and the log")

    async def run(self, is_draining: Callable[[], bool]) -> None:
        """Feeds the listeners. Once the replica is draining it ends their streams, and returns."""
        feeding = asyncio.create_task(self._feed())
        try:
            while not is_draining():
                gone = self.listeners.cameras.difference(self.names)
                await asyncio.sleep(DRAIN_SECONDS)  # in which a removed camera's exits arrive
                for name in gone.difference(self.names):
                    self.listeners.end(name)
        finally:
            feeding.cancel()
            self.listeners.close()
            self.feed.close()

    def _on_listeners(self) -> None:
        if (cameras := self.listeners.cameras) != self._member.listening:
            self._member.listening = cameras
            self._member.send_heartbeat()
            self._has_listeners.set()

    async def _feed(self) -> None:
        while await self._has_listeners.wait():
            after = None
            while self.listeners.count:
                after, frames = await self._member.call(
                    HUB, "frames", self._member.identity.name, after
                )
                for frame in frames:
                    self.listeners.publish(frame.camera, frame.json, frame.has_events)
                await asyncio.sleep(GATHER_SECONDS)
            self._has_listeners.clear()
