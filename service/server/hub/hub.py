"""The calls that other processes make to the hub. Each goes on to the part whose job it is."""

import asyncio
import shutil
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from prometheus_client import Metric

from yoloserve.engines.fallbacks import Fallback

from ...errors import Unavailable
from ...settings import Settings
from ...store.records import Batch, Receipt, StoreState
from ...video.cameras.config import CameraConfig
from ...video.cameras.status import Status
from ..cameras.metrics import alert_family, camera_families, store_families
from ..delivery.senders import Senders
from ..metrics import error_family, exposition
from .cameras import CameraState
from .controller import SETTLE_ROUNDS, Controller
from .handover import Handover
from .history import History
from .launch import Launch
from .messages import (
    CameraChange,
    CameraFrame,
    GpuId,
    Heartbeat,
    Identity,
    ModelPlan,
    Orders,
    RosterState,
)
from .outages import Outages
from .supervisor import SILENT_ROUNDS, Cluster

STOP_ROUNDS = 10  # for hosts to send their last events
CHANGE_ROUNDS = 4  # that a PUT or DELETE waits for its change to be stored and in use
EVENTS_SECONDS = 5  # that a replica's call waits for a new event


class Hub:
    """Use it on one event loop."""

    def __init__(self, folder: Path, cluster: Cluster) -> None:
        self._folder = folder
        # The folder's name has that of Ray's session, so a restarted hub is the same server.
        self.history = History(f"{socket.gethostname()}:{folder}")
        self.controller = own = Controller(folder, cluster, self.history)
        self._members, self._roster, self._cameras = own.members, own.roster, own.cameras
        self._launches, self._wait_for = own.launches, own.wait_for
        self._handover = Handover(self.history, own)
        self._outages = Outages(self.history, self._cameras)
        self.senders = Senders(self.history, self._cameras)

    async def run(self) -> None:
        """Returns once the application has been deleted."""
        async with asyncio.TaskGroup() as tasks:
            parts = self._handover, self._roster, self._outages, self.senders
            beside = [tasks.create_task(part.run()) for part in parts]
            await self.controller.run()
            await self.stop()
            for task in beside:
                task.cancel()

    async def stop(self, rounds: int = STOP_ROUNDS) -> None:
        """End the hosts and the workers, store their last events, and delete the files."""
        await self.controller.end_all(rounds)
        await self.senders.close()
        await self.history.close()
        await self.controller.checkpoint.flush()
        shutil.rmtree(self._folder, ignore_errors=True)

    # What members call.

    async def configure(
        self,
        launch: int,
        settings: Settings,
        gpus: Sequence[GpuId] = (),
        roster: RosterState | None = None,
    ) -> None:
        """The workers of `gpus` start at once, and not when a replica first needs them."""
        self._roster.restore(roster or RosterState())
        self.controller.add_launch(launch, settings, gpus)
        newest = self._launches[max(self._launches)].settings
        self.history.configure(newest)
        self.senders.configure(newest)
        self.controller.reconcile()

    async def heartbeat(self, heartbeat: Heartbeat) -> Orders | None:
        """Waits a moment for news. None asks the member to `configure` its launch."""
        is_known = heartbeat.member.launch in self._launches
        if not is_known or heartbeat.roster > self._roster.state.number:
            return None
        self.controller.note(heartbeat)
        await self._wait_for(lambda: heartbeat.revision != self.controller.revision)
        return self.controller.orders(heartbeat)

    async def leave(self, name: str, metrics: list[Metric]) -> None:
        if self._members.get(name):
            self._members.set_metrics(name, metrics)
            self.controller.forget(name, has_died=False)

    async def sync(self, member: Identity, loaded: frozenset[str], seen: ModelPlan) -> ModelPlan:
        """The member's plan, as soon as it is another than `seen`, or else in a moment."""
        if not await self._wait_for(lambda: bool(self._members.get(member.name))):
            return seen
        launch, needs = self._launches[member.launch], None
        if member.role == "host":
            cameras = self._cameras.assignments(member.name).values()
            needs = {one.config.options.model for one in cameras}
        if loaded and (process := self.controller.supervisor.processes.get(member.name)):
            process.has_served = True
        launch.rollout.note(member, loaded, needs)
        await self._wait_for(lambda: launch.plan_for(member) != seen)
        return launch.plan_for(member)

    async def rollout(self, launch: int, method: str, *arguments: object) -> Any:
        """Call a method of the launch's `Rollout`."""
        await self._wait_for(lambda: launch in self._launches, rounds=SILENT_ROUNDS)
        return await getattr(self._launches[launch].rollout, method)(*arguments)

    async def set_cameras(
        self, launch: int, cameras: Mapping[str, CameraConfig] | None, error: str | None = None
    ) -> None:
        """What the cameras file now lists, or else why it is refused."""
        self._roster.set_listed(await self._ready_launch(launch), cameras, error)

    async def cameras_of(self, launch: int) -> list[CameraConfig]:
        return list(self._roster.cameras(await self._ready_launch(launch)).values())

    async def record(
        self,
        host: str,
        states: Mapping[str, CameraState],
        frames: Sequence[CameraFrame],
        batch: Batch,
    ) -> Receipt:
        """Its return acknowledges the frames."""
        self._cameras.record(host, states, frames)
        if host not in self.controller.supervisor.processes:  # a call that has outlived it
            return Receipt(0, 0)
        return self.history.receive(host, batch)

    # What the routes and `serve` ask.

    async def frames(self, replica: str, after: int | None) -> tuple[int, list[CameraFrame]]:
        """Those that the replica's clients listen to, and the `after` for the next call."""
        frames = self._cameras.frames
        await frames.wait_past(start := after or frames.latest)
        if not (heartbeat := self._members.get(replica)):  # it has yet to find this restarted hub
            return start, []
        return frames.latest, frames.after(start, heartbeat.listening)

    async def cameras(self) -> list[tuple[CameraConfig, Status]]:
        await self._wait_for_roster()
        return [
            (replace(config, address=config.redacted_address), self._cameras.states[name].status)
            for name, config in self._cameras.configs.items()
        ]

    async def put_camera(self, name: str, body: object) -> CameraChange:
        launch, state = await self._ready_launch(), self._cameras.states.get(name)
        is_new = self._roster.put(launch, name, body, state.status.size if state else None)
        return await self._changed_camera(name, is_new)

    async def delete_camera(self, name: str) -> CameraChange:
        self._roster.delete(await self._ready_launch(), name)
        return await self._changed_camera(name, is_new=False)

    async def read(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call a function of the store, which only this process can reach."""
        return await self.history.read(function, *arguments)

    async def wait_for_events(self, after: int) -> None:
        await self.history.wait_for(lambda: self.history.last_id > after, EVENTS_SECONDS)

    async def store_state(self) -> StoreState:
        return self.history.state

    async def scrape(self, with_cameras: bool) -> bytes:
        await self._wait_for_roster()
        await self.controller.gather_metrics()
        families = self._members.families() + store_families(self.history.state)
        families += self.senders.families()
        if launch := self.controller.current:
            plan = launch.rollout.plan
            families.append(error_family([one.name for one in plan.serving], plan.errors))
        if with_cameras and (cameras := await self.cameras()):
            families += camera_families({config.name: status for config, status in cameras})
            families.append(alert_family(cameras, self._outages.raised))
        return exposition(families)

    async def fallbacks(self, launch: int) -> dict[str, list[Fallback]]:
        await self._wait_for_roster()
        await self.controller.gather_metrics()
        return self._members.fallbacks(launch)

    async def served_names(self, launch: int) -> list[str]:
        return [version.name for version in self._launches[launch].rollout.plan.serving]

    # Waiting.

    async def _wait_for_roster(self) -> None:
        """After a restart, all members have found this hub by then."""
        await self._wait_for(lambda: self._roster.is_ready, rounds=2 * SETTLE_ROUNDS)

    async def _ready_launch(self, number: int | None = None) -> Launch:
        """That launch, or the current one, once the hub knows its cameras."""

        def launch() -> Launch | None:
            return self.controller.current if number is None else self._launches.get(number)

        await self._wait_for(lambda: self._roster.is_ready and bool(launch()), SILENT_ROUNDS)
        if self._roster.is_ready and (found := launch()):
            return found
        raise Unavailable("the server is starting; try again")

    async def _changed_camera(self, name: str, is_new: bool) -> CameraChange:
        """It waits, so that the next request and the camera's next frame see the change."""
        number, state = self._roster.state.number, self._cameras.states.get(name)
        host = None if is_new or not state else state.host

        def is_done() -> bool:
            return name not in self._roster.state.unsaved and all(
                one.roster >= number and not one.is_changing
                for one in self._members.heartbeats
                if one.member.role == "replica" or one.member.name == host
            )

        await self._wait_for(is_done, CHANGE_ROUNDS)
        camera = next((one for one in await self.cameras() if one[0].name == name), None)
        return CameraChange(is_new, name not in self._roster.state.unsaved, camera)
