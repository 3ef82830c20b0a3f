"""The hub's calls, and the round that it makes each second."""

import asyncio
import logging
import shutil
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from prometheus_client import Metric
from pydantic import BaseModel

from yoloserve.engines.fallbacks import Fallback, combined
from yoloserve.engines.storage import replacing

from ...errors import Unavailable
from ...settings import Settings
from ...store.records import Batch, Receipt, StoreState
from ...video.cameras.config import CameraConfig, configured_cameras
from ...video.cameras.status import Status
from ..cameras.metrics import alert_family, camera_families, store_families
from ..delivery.senders import Senders
from ..metrics import error_family, exposition
from ..rollout.version import Version
from .cameras import Cameras, CameraState
from .custody import Custody
from .files import ModelFiles
from .history import History
from .launch import Launch
from .messages import CameraFrame, Changed, GpuId, Identity, ModelPlan, Orders, Report, RosterState
from .outages import Outages
from .rollout import Rollout
from .roster import Roster
from .sums import Sums
from .supervisor import IDLE_ROUNDS, SILENT_ROUNDS, Cluster, Process, Supervisor

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0  # members report as often, and no call waits for longer
SETTLE_ROUNDS = 2  # for all members to find a restarted hub
STOP_ROUNDS = 10  # for hosts to send their last events
CHANGE_ROUNDS = 4  # that a PUT or DELETE waits for its change to be stored and in use


class Checkpoint(BaseModel):
    """What a restarted hub goes on from. Members bring the settings, which hold passwords."""

    serving: dict[int, tuple[Version, ...]] = {}  # by launch
    processes: dict[str, Process] = {}
    cameras: dict[str, CameraState] = {}


@dataclass
class _Member:
    report: Report
    heard: int  # the round
    scraped: bool = False  # its metrics are from after the latest scrape began


class Hub:
    """Use it on one event loop."""

    def __init__(self, folder: Path, cluster: Cluster) -> None:
        self._folder, self._cluster = folder, cluster
        self._saved = Checkpoint()
        with suppress(FileNotFoundError):
            self._saved = Checkpoint.model_validate_json((folder / "checkpoint").read_bytes())
        self._revision = self._scrape = time.time_ns()
        self._changed, self._has_frames = asyncio.Event(), asyncio.Event()
        self._launches: dict[int, Launch] = {}
        self._members: dict[str, _Member] = {}
        self._sums = Sums()
        # The folder's name has that of Ray's session, so a restarted hub is the same server.
        self.history = History(f"{socket.gethostname()}:{folder}")
        self._roster = Roster(self.history, lambda: self._round >= SETTLE_ROUNDS, self._reconcile)
        self._cameras = Cameras(self._saved.cameras)
        self._outages = Outages(self.history, self._cameras)
        self.senders = Senders(self.history, self._cameras)
        self._supervisor = Supervisor(cluster, self._cameras, self._saved.processes, self._on_end)
        self._supervisor.round = 0 if self._saved.serving else SETTLE_ROUNDS
        self._is_stopping = False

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
        if launch not in self._launches:
            files = ModelFiles(self._folder / str(launch))
            rollout = Rollout(files, self._saved.serving.get(launch, ()), self._on_rollout)
            cameras = configured_cameras(settings)
            self._launches[launch] = Launch(launch, settings, rollout, cameras, self._round)
            newest = self._launches[max(self._launches)].settings
            self.history.configure(newest)
            self.senders.configure(newest)
            running = self._supervisor.processes.values()  # from before the hub's restart
            gpus = [*gpus, *(one.gpu for one in running if one.gpu and one.launch == launch)]
        self._launches[launch].gpus.update(dict.fromkeys(gpus, self._round))
        self._reconcile()

    async def set_cameras(
        self, launch: int, cameras: Mapping[str, CameraConfig] | None, error: str | None = None
    ) -> None:
        """What the cameras file now lists, or else why it is refused."""
        self._roster.set_listed(await self._settled(launch), cameras, error)

    async def cameras_of(self, launch: int) -> list[CameraConfig]:
        return list(self._roster.cameras(await self._settled(launch)).values())

    async def report(self, report: Report) -> Orders | None:
        """Waits a moment for news. None asks the member to `configure` its launch."""
        name, before = report.member.name, self._members.get(report.member.name)
        if report.member.launch not in self._launches or report.roster > self._roster.state.number:
            return None
        member = self._members[name] = before or _Member(report, self._round)
        earlier, member.report, member.heard = member.report, report, self._round
        if report.metrics is not None:
            self._sums.update(name, report.metrics)
            member.scraped = True
            self._notify()
        if not before or (earlier.address, earlier.listening) != (report.address, report.listening):
            self._reconcile()
        elif (earlier.roster, earlier.is_changing) != (report.roster, report.is_changing):
            self._notify()
        await self._wait_for(lambda: report.revision != self._revision)
        return self._orders(report)

    async def leave(self, name: str, metrics: list[Metric]) -> None:
        if name in self._members:
            self._sums.update(name, metrics)
            self._forget(name, has_died=False)

    async def sync(self, member: Identity, loaded: frozenset[str], seen: ModelPlan) -> ModelPlan:
        """The member's plan, as soon as it is another than `seen`, or else in a moment."""
        if not await self._wait_for(lambda: member.name in self._members):
            return seen
        launch, needs = self._launches[member.launch], None
        if member.role == "host":
            cameras = self._cameras.assignments(member.name).values()
            needs = {one.config.options.model for one in cameras}
        if loaded and (process := self._supervisor.processes.get(member.name)):
            process.has_served = True
        was_proven = launch.rollout.is_proven
        launch.rollout.note(member, loaded, needs)
        if launch.rollout.is_proven != was_proven:
            self._on_rollout()

        def plan() -> ModelPlan:
            failure, _ = launch.failures.get(member.gpu or "", (None, 0))
            return replace(launch.rollout.plan_for(member), failure=failure)

        await self._wait_for(lambda: plan() != seen)
        return plan()

    async def rollout(self, launch: int, method: str, *arguments: object) -> Any:
        """Call a method of the launch's `Rollout`."""
        await self._wait_for(lambda: launch in self._launches, rounds=SILENT_ROUNDS)
        return await getattr(self._launches[launch].rollout, method)(*arguments)

    async def record(
        self,
        host: str,
        states: Mapping[str, CameraState],
        frames: Sequence[CameraFrame],
        batch: Batch,
    ) -> Receipt:
        """Its return acknowledges the frames."""
        self._cameras.record(host, states, frames)
        if frames:
            self._notify_listeners()
        if host not in self._supervisor.processes:  # a call that has outlived it
            return Receipt(0, 0)
        return self.history.receive(host, batch)

    # What the routes and `serve` ask.

    async def frames(self, replica: str, after: int | None) -> tuple[int, list[CameraFrame]]:
        """Those that the replica's clients listen to, and the `after` for the next call."""
        start = after or self._cameras.latest
        if self._cameras.latest == start:
            with suppress(TimeoutError):
                async with asyncio.timeout(ROUND_SECONDS):
                    await self._has_frames.wait()
        member = self._members.get(replica)
        if member is None:  # it has yet to find this restarted hub
            return start, []
        return self._cameras.latest, self._cameras.frames_after(start, member.report.listening)

    async def cameras(self) -> list[tuple[CameraConfig, Status]]:
        await self._settle()
        return [
            (replace(config, address=config.redacted_address), self._cameras.states[name].status)
            for name, config in self._cameras.configs.items()
        ]

    async def read(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call a function of the store, which only this process can reach."""
        return await self.history.call(function, *arguments)

    async def wait_for_events(self, after: int) -> None:
        await self.history.wait_for(lambda: self.history.last_id > after, 5 * ROUND_SECONDS)

    async def store_state(self) -> StoreState:
        return self.history.state

    async def put_camera(self, name: str, body: object) -> Changed:
        launch, state = await self._settled(), self._cameras.states.get(name)
        is_new = self._roster.put(launch, name, body, state.status.size if state else None)
        return await self._changed_camera(name, is_new)

    async def delete_camera(self, name: str) -> Changed:
        self._roster.delete(await self._settled(), name)
        return await self._changed_camera(name, is_new=False)

    async def scrape(self, with_cameras: bool) -> bytes:
        await self._gather_reports()
        families = self._sums.families() + store_families(self.history.state)
        families += self.senders.families()
        if launch := self._current():
            plan = launch.rollout.plan
            families.append(error_family([one.name for one in plan.serving], plan.errors))
        if with_cameras and (cameras := await self.cameras()):
            families += camera_families({config.name: status for config, status in cameras})
            families.append(alert_family(cameras, self._outages.raised))
        return exposition(families)

    async def fallbacks(self, launch: int) -> dict[str, list[Fallback]]:
        """Those of all the launch's processes, by the model's name."""
        await self._gather_reports()
        found: dict[str, list[Fallback]] = {}
        for report in (one.report for one in self._members.values()):
            for model, own in report.fallbacks.items() if report.member.launch == launch else ():
                found[model] = combined([*found.get(model, ()), *own])
        return found

    async def served_names(self, launch: int) -> list[str]:
        return [version.name for version in self._launches[launch].rollout.plan.serving]

    async def stop(self, rounds: int = STOP_ROUNDS) -> None:
        """End the hosts and the workers, store their last events, and delete the files."""
        self._is_stopping = True
        asyncio.get_running_loop().call_soon(self._reconcile)  # which gives them their orders
        await self._supervisor.end_all(rounds * ROUND_SECONDS)
        await self.senders.close()
        await self.history.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    # What should be running.

    async def run(self) -> None:
        """Returns once the application has been deleted."""
        custody = Custody(
            self.history, self._cameras, self._supervisor, self._roster, self._on_cameras
        )
        async with asyncio.TaskGroup() as tasks:
            works = custody.run(), self._roster.run(), self._outages.run(), self.senders.run()
            beside = [tasks.create_task(work) for work in works]
            await self._make_rounds()
            for task in beside:
                task.cancel()

    async def _make_rounds(self) -> None:
        ask_after = self._round + IDLE_ROUNDS  # `serve` starts the hub before it deploys
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            self._supervisor.round += 1
            heard = {name: member.heard for name, member in self._members.items()}
            for replica in await self._supervisor.end_the_silent(heard):
                self._forget(replica, has_died=True)
            self._reconcile(is_news=self._round == SETTLE_ROUNDS)
            for launch in list(self._launches.values()):
                with suppress(OSError, ValueError):  # a full disk, or a file closed meanwhile
                    await asyncio.to_thread(launch.rollout.files.restore)
            if any(one.report.member.role == "replica" for one in self._members.values()):
                ask_after = self._round + SETTLE_ROUNDS
            elif self._round > ask_after:
                ask_after = self._round + SILENT_ROUNDS
                if not await self._cluster.is_deployed():
                    return await self.stop()

    @property
    def _round(self) -> int:
        return self._supervisor.round

    def _reconcile(self, is_news: bool = True) -> None:
        """Start what is missing, retire what is not needed, and tell the members."""
        before = deepcopy(self._supervisor.processes)
        if (current := self._current()) and self._roster.state.is_known:
            self._roster.review(current)
            default, cameras = current.rollout.plan.serving[0].name, self._roster.cameras(current)
            self._cameras.configure({n: c.with_model(default) for n, c in cameras.items()})
            self.history.want("cameras", cameras)
            if self._round >= SETTLE_ROUNDS:
                self.senders.knows_cameras = self._roster.state.has_been_read
        if self._round >= SETTLE_ROUNDS and not self._is_stopping:
            for launch in list(self._launches.values()):
                self._keep_workers(launch)
            if current and self._roster.state.is_known:
                self._supervisor.keep_hosts(current)
            self._save()
        self._revision += is_news or before != self._supervisor.processes
        self._notify()

    def _keep_workers(self, launch: Launch) -> None:
        members = [one.report.member for one in self._members.values()]
        users = [one for one in members if one.launch == launch.number and one.role != "worker"]
        launch.gpus.update({one.gpu: self._round for one in users if one.gpu})
        is_new = self._round - launch.began <= SILENT_ROUNDS  # its members have yet to report
        if is_replaced := not (users or is_new) and launch.number < max(self._launches):
            launch.gpus.clear()
        if not self._supervisor.keep_workers(launch) and is_replaced:
            del self._launches[launch.number]
            shutil.rmtree(self._folder / str(launch.number), ignore_errors=True)

    def _on_end(self, name: str, process: Process) -> None:
        failure = None
        if not process.is_retiring:
            what = "a GPU's worker" if process.role == "worker" else "a camera host"
            cause = process.failure or "its process has ended; was the machine out of memory?"
            log.error("%s will be replaced: %s", what, cause)
            if not process.has_served and (launch := self._launches.get(process.launch)):
                launch.failures[process.gpu or process.device] = (failure := cause), self._round
        if process.role == "host":
            self._cameras.release(name, failure)
            self.history.end_host(name, process.failure or "its host's process has ended")
        self._forget(name, has_died=not process.failure)

    def _forget(self, name: str, has_died: bool) -> None:
        if member := self._members.pop(name, None):
            self._sums.remove(name, has_died and member.report.member.role == "replica")
            if launch := self._launches.get(member.report.member.launch):
                launch.rollout.remove(member.report.member, has_died)
        self._reconcile()

    def _on_cameras(self) -> None:
        self._notify_listeners()
        self._reconcile()

    def _on_rollout(self) -> None:
        self._notify()
        asyncio.get_running_loop().call_soon(self._reconcile)

    def _current(self) -> Launch | None:
        """The newest launch that serves."""
        launches = (self._launches[number] for number in sorted(self._launches, reverse=True))
        return next((launch for launch in launches if launch.rollout.is_proven), None)

    def _orders(self, report: Report) -> Orders:
        member, roster = report.member, self._roster.state
        process, launch = (
            self._supervisor.processes.get(member.name),
            self._launches.get(member.launch),
        )
        reports = [one.report for one in self._members.values()]
        addresses = {
            (one.member.launch, one.member.gpu): one.address for one in reports if one.address
        }
        return Orders(
            self._revision,
            self._scrape,
            stop=process.is_retiring if process else member.role != "replica",
            worker_address=addresses.get((member.launch, member.gpu), ""),
            hosts={name: self._cameras.states[name].host for name in self._cameras.configs},
            cameras=self._cameras.assignments(member.name),
            models=tuple(launch.rollout.plan.labels) if launch else (),
            listening=frozenset().union(*(one.listening for one in reports)),
            roster=roster if roster.number > report.roster else None,
            is_settled=self._round >= SETTLE_ROUNDS,
        )

    def _save(self) -> None:
        rollouts = {number: launch.rollout for number, launch in self._launches.items()}
        checkpoint = Checkpoint.model_construct(
            serving={number: one.plan.serving for number, one in rollouts.items() if one.is_proven},
            processes=self._supervisor.processes,
            cameras=self._cameras.states,
        )
        with suppress(OSError):  # a full disk must not stop the hub; the next round tries again
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self._folder / "checkpoint") as scratch:
                scratch.write_text(checkpoint.model_dump_json())

    # Waiting.

    async def _gather_reports(self) -> None:
        """Ask every member for its metrics. A frozen one is not waited for."""
        await self._settle()
        for member in self._members.values():
            member.scraped = False
        self._scrape += 1
        self._revision += 1
        self._notify()
        await self._wait_for(lambda: all(one.scraped for one in self._members.values()))

    async def _settle(self) -> None:
        await self._wait_for(lambda: self._roster.is_ready, rounds=2 * SETTLE_ROUNDS)

    async def _settled(self, number: int | None = None) -> Launch:
        """That launch, or the current one, once the hub knows its cameras."""

        def launch() -> Launch | None:
            return self._current() if number is None else self._launches.get(number)

        await self._wait_for(lambda: self._roster.is_ready and bool(launch()), SILENT_ROUNDS)
        if self._roster.is_ready and (found := launch()):
            return found
        raise Unavailable("the server is starting; try again")

    async def _changed_camera(self, name: str, is_new: bool) -> Changed:
        """It waits, so that the next request and the camera's next frame see the change."""
        number, state = self._roster.state.number, self._cameras.states.get(name)
        host = None if is_new or not state else state.host

        def is_done() -> bool:
            reports = (one.report for one in self._members.values())
            return name not in self._roster.state.unsaved and all(
                one.roster >= number and not one.is_changing
                for one in reports
                if one.member.role == "replica" or one.member.name == host
            )

        await self._wait_for(is_done, CHANGE_ROUNDS)
        camera = next((one for one in await self.cameras() if one[0].name == name), None)
        return Changed(is_new, name not in self._roster.state.unsaved, camera)

    async def _wait_for(self, condition: Callable[[], bool], rounds: int = 1) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(rounds * ROUND_SECONDS):
                while not condition():
                    await self._changed.wait()
        return condition()

    def _notify_listeners(self) -> None:
        """Apart from `_notify`, as frames come hundreds of times a second."""
        self._has_frames.set()
        self._has_frames = asyncio.Event()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
