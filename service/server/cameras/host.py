"""A camera host: it reads, tracks and counts the few cameras that the hub gives it."""

import asyncio
import itertools
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import orjson

from ...logs import printable
from ...store.records import NewEvent
from ...video.cameras.alerts import Alert
from ...video.cameras.camera import Camera
from ...video.cameras.observer import Preview
from ...video.cameras.status import Status
from ...video.frames import FrameResult
from ..condition import wait_at_most
from ..hub.cameras import CameraState
from ..hub.messages import HUB, CameraFrame
from ..member import Member
from .outbox import Outbox

log = logging.getLogger(__name__)

QUIET_SECONDS = 0.5  # it sends its cameras' states this often with nothing new
GATHER_SECONDS = 0.04  # and but for alerts at most this often, so that a call has many frames
# Of frames that wait for the hub. Past the first limit only those with events are added.
MOST_PLAIN_FRAMES, MOST_FRAMES = 1024, 100_000
STOP_SECONDS = 2
STOPPED = "the server has stopped reading it"


class CameraHost:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._loop = asyncio.get_running_loop()
        self._cameras: dict[str, Camera] = {}
        self._has_news, self._has_alert = asyncio.Event(), asyncio.Event()
        self._painters = ThreadPoolExecutor(2, "preview")
        self._outbox = Outbox()
        self._patience: dict[str, float] = {}  # by camera
        self._lock = threading.Lock()  # the cameras' threads change the next two
        self._states: dict[str, CameraState] = {}
        self._unacknowledged: list[CameraFrame] = []
        self._numbers = itertools.count(1)

    async def run(self) -> None:
        member = self._member
        try:
            await member.start()
            member.on_orders = self._has_news.set
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(self._keep_sending())
                await member.run_until_stopped()
                sending.cancel()
        finally:
            await self._stop(list(self._cameras))
            with suppress(TimeoutError):
                async with asyncio.timeout(STOP_SECONDS):
                    await self._send()
                    while self._unacknowledged or not self._outbox.is_empty:
                        await asyncio.sleep(GATHER_SECONDS)
                        await self._send()
            await member.close()

    async def preview(self, name: str, boxes: bool, width: int | None) -> Preview | None:
        if (camera := self._cameras.get(name)) is None:
            return None
        return await self._loop.run_in_executor(self._painters, camera.preview, boxes, width)

    async def _keep_sending(self) -> None:
        while True:
            self._has_news.clear()
            self._has_alert.clear()
            roster = self._member.roster
            has_followed = await self._follow_orders()
            await self._send()
            if not has_followed:
                self._has_news.set()
            elif self._member.is_changing and roster is self._member.roster:
                self._member.is_changing = False
                self._member.send_heartbeat()
            await wait_at_most(self._has_alert, GATHER_SECONDS)
            await wait_at_most(self._has_news, QUIET_SECONDS)

    async def _follow_orders(self) -> bool:
        """Returns whether all cameras go by them. Each takes new settings between two frames."""
        if (orders := self._member.orders).stop:
            return False
        wanted = {name: one.config for name, one in orders.cameras.items()}
        await self._stop([name for name in self._cameras if name not in wanted])
        self._patience |= {name: config.patience for name, config in wanted.items()}
        for name, camera in self._cameras.items():
            camera.reconfigure(wanted[name])
        loading = set(orders.models) - self._member.models.pipelines.keys()
        for name in wanted.keys() - self._cameras.keys():
            if wanted[name].options.model in loading:
                continue
            state = self._states.setdefault(name, CameraState(orders.cameras[name].start_from))
            self._cameras[name] = Camera(
                wanted[name],
                self._member.models.pipeline,
                partial(self._on_result, name),
                state.status,
                on_alert=partial(self._on_alert, name),
                on_down=partial(self._on_down, name),
            )
        return all(camera.config == wanted[name] for name, camera in self._cameras.items())

    async def _stop(self, names: list[str]) -> None:
        for name in names:
            self._cameras[name].stop()
        for name in names:
            await asyncio.to_thread(self._cameras[name].join, STOP_SECONDS)
            self._states[name].status = self._cameras.pop(name).status.not_live("connecting", None)
            self._outbox.interrupt(name, STOPPED, self._states[name].status.next_id, is_final=True)

    def _on_alert(self, name: str, alert: Alert) -> None:
        time = round(alert.time, 6)
        self._outbox.add(NewEvent(name, time, "alert", alert.to_json(), alert.picture))
        self._loop.call_soon_threadsafe(self._has_news.set)
        self._loop.call_soon_threadsafe(self._has_alert.set)

    def _on_down(self, name: str, status: Status) -> None:
        self._outbox.interrupt(name, printable(status.error or "it has ended"), status.next_id)
        self._loop.call_soon_threadsafe(self._has_news.set)

    def _on_result(self, name: str, result: FrameResult) -> None:
        """On the camera's thread."""
        if name not in self._states:  # it took too long to stop
            return
        has_records = self._outbox.follow(name, result, self._patience[name])
        waiting, has_events = len(self._unacknowledged), bool(result.events)
        is_wanted = name in self._member.orders.listening and waiting < MOST_PLAIN_FRAMES
        json = orjson.dumps(result.to_json()) if is_wanted or has_events else None
        with self._lock:
            self._states[name].last_frame = result.frame, result.time
            if json and waiting < MOST_FRAMES:
                self._unacknowledged.append(
                    CameraFrame(next(self._numbers), name, json, has_events)
                )
            elif json:
                log.error("listeners of camera %s miss events, as the hub is away", name)
        if (json or has_records) and not self._has_news.is_set():
            self._loop.call_soon_threadsafe(self._has_news.set)

    async def _send(self) -> None:
        with self._lock:
            frames = self._unacknowledged[:MOST_PLAIN_FRAMES]
            states = {name: replace(state) for name, state in self._states.items()}
        for name, camera in self._cameras.items():  # after the frames, so that none is newer
            states[name].status = camera.status
        batch = self._outbox.next_batch({name: one.status.next_id for name, one in states.items()})
        host = self._member.identity.name
        receipt = await self._member.call(HUB, "record", host, states, frames, batch)
        self._outbox.acknowledge(receipt)
        has_restarted, has_taken = receipt.received < batch.after, receipt.received > batch.after
        if has_restarted or (has_taken and batch.unsent):
            self._has_news.set()
        with self._lock:
            del self._unacknowledged[: len(frames)]
            for name in states.keys() - self._cameras.keys():  # that was their last report
                del self._states[name]
