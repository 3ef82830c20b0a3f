"""The hub's calls, and the round that it makes each second."""

import asyncio
import logging
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from prometheus_client import Metric
from pydantic import BaseModel

from yoloserve.engines.fallbacks import Fallback, combined
from yoloserve.engines.storage import replacing

from ...settings import Settings
from ...video.cameras.config import CameraConfig, configured_cameras
from ...video.cameras.status import Status
from ..cameras.metrics import camera_families
from ..metrics import error_family, exposition, merged
from ..rollout.version import Version
from .cameras import Cameras, CameraState
from .files import ModelFiles
from .messages import CameraFrame, GpuId, Identity, ModelPlan, Orders, Report
from .rollout import Rollout
from .supervisor import Cluster, Process, Supervisor

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0  # members report as often, and no call waits for longer
# These count rounds, so that a hub that was held up takes nobody else for frozen.
SILENT_ROUNDS = 15  # after which a member is frozen; Ray gives a replica as long
START_ROUNDS = 300  # for a first report, which may have to wait for a new node
RETRY_ROUNDS = 20  # before a process that could not start is tried again
IDLE_ROUNDS = 60  # for a worker that nobody uses, or a server with no replica
SETTLE_ROUNDS = 2  # for all members to find a restarted hub


class Checkpoint(BaseModel):
    """What a restarted hub goes on from. Members bring the settings, which hold passwords."""

    serving: dict[int, tuple[Version, ...]] = {}  # by launch
    processes: dict[str, Process] = {}
    cameras: dict[str, CameraState] = {}


@dataclass
class _Member:
    report: Report
    heard: int  # the round
    metrics: list[Metric] = field(default_factory=list)
    scraped: bool = False  # its metrics are from after the latest scrape began


@dataclass
class _Launch:
    settings: Settings
    rollout: Rollout
    cameras: Mapping[str, CameraConfig]
    gpus: dict[GpuId, int] = field(default_factory=dict)  # with the round in which each was needed
    # By a worker's GPU, or a host's device: why it could not start, and in which round.
    failures: dict[GpuId | str | None, tuple[str, int]] = field(default_factory=dict)


class Hub:
    """Use it on one event loop."""

    def __init__(self, folder: Path, cluster: Cluster) -> None:
        self._folder, self._cluster = folder, cluster
        self._saved = Checkpoint()
        with suppress(FileNotFoundError):
            self._saved = Checkpoint.model_validate_json((folder / "checkpoint").read_bytes())
        self._round = 0 if self._saved.serving else SETTLE_ROUNDS
        self._revision = self._scrape = time.time_ns()
        self._changed, self._has_frames = asyncio.Event(), asyncio.Event()
        self._launches: dict[int, _Launch] = {}
        self._members: dict[str, _Member] = {}
        self._gone: list[Metric] = []  # counts outlive their member, so that sums never fall
        self._cameras = Cameras(self._saved.cameras)
        self._supervisor = Supervisor(cluster, self._saved.processes, self._on_end)
        self._expected: dict[str, int] = {}  # processes that have yet to report, since which round
        self._has_room = True  # the cluster has had a node for every host
        self._is_stopping = False

    # What members call.

    async def configure(self, launch: int, settings: Settings, gpus: Sequence[GpuId] = ()) -> None:
        """The workers of `gpus` start at once, and not when a replica first needs them."""
        if launch not in self._launches:
            files = ModelFiles(self._folder / str(launch))
            rollout = Rollout(files, self._saved.serving.get(launch, ()), self._on_rollout)
            self._launches[launch] = _Launch(settings, rollout, configured_cameras(settings))
        self._launches[launch].gpus.update(dict.fromkeys(gpus, self._round))
        self._reconcile()

    async def set_cameras(self, launch: int, cameras: Mapping[str, CameraConfig]) -> None:
        """Only those that are new, changed or gone are disturbed."""
        self._launches[launch].cameras = cameras
        self._reconcile()

    async def report(self, report: Report) -> Orders | None:
        """Waits a moment for news. None asks the member to `configure` its launch."""
        name, before = report.member.name, self._members.get(report.member.name)
        if report.member.launch not in self._launches:
            return None
        member = self._members[name] = before or _Member(report, self._round)
        earlier, member.report, member.heard = member.report, report, self._round
        if report.metrics is not None:
            member.metrics, member.scraped = report.metrics, True
            self._notify()
        if not before or (earlier.address, earlier.listening) != (report.address, report.listening):
            self._reconcile()
        await self._wait_for(lambda: report.revision != self._revision)
        return self._orders(report.member)

    async def leave(self, name: str, metrics: list[Metric]) -> None:
        if name in self._members:
            self._members[name].metrics = metrics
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
        self, host: str, states: Mapping[str, CameraState], frames: Sequence[CameraFrame]
    ) -> None:
        """Its return acknowledges the frames."""
        self._cameras.record(host, states, frames)
        if frames:
            self._notify_listeners()

    # What the routes and `serve` ask.

    async def frames(self, replica: str, after: int | None) -> tuple[int, list[CameraFrame]]:
        """Those that the replica's clients listen to, and the `after` for the next call."""
        start = after or self._cameras.latest
        if self._cameras.latest == start:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_frames.wait(), ROUND_SECONDS)
        member = self._members.get(replica)
        if member is None:  # it has yet to find this restarted hub
            return start, []
        return self._cameras.latest, self._cameras.frames_after(start, member.report.listening)

    async def cameras(self) -> list[tuple[CameraConfig, Status]]:
        await self._settle()
        return [
            (replace(config, address=""), self._cameras.states[name].status)
            for name, config in self._cameras.configs.items()
        ]

    async def scrape(self, with_cameras: bool) -> bytes:
        await self._gather_reports()
        families = merged([*(one.metrics for one in self._members.values()), self._gone])
        if launch := self._current():
            plan = launch.rollout.plan
            families.append(error_family([one.name for one in plan.serving], plan.errors))
        if with_cameras and (cameras := await self.cameras()):
            families += camera_families({config.name: status for config, status in cameras})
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

    async def stop(self) -> None:
        """End the hosts and the workers, and delete the files."""
        self._is_stopping = True
        self._reconcile()
        await self._supervisor.wait_for_all(3 * ROUND_SECONDS)
        for name in list(self._supervisor.processes):
            await self._cluster.kill(name)
        shutil.rmtree(self._folder, ignore_errors=True)

    # What should be running.

    async def run(self) -> None:
        """Returns once the application has been deleted."""
        idle_since = self._round
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            self._round += 1
            await self._end_the_silent()
            self._reconcile(is_news=self._round == SETTLE_ROUNDS)
            for launch in list(self._launches.values()):
                with suppress(OSError):  # then the next round tries again
                    await asyncio.to_thread(launch.rollout.files.restore)
            if any(one.report.member.role == "replica" for one in self._members.values()):
                idle_since = self._round
            elif self._round - idle_since > IDLE_ROUNDS:
                idle_since = self._round
                if not await self._cluster.is_deployed():
                    return await self.stop()

    async def _end_the_silent(self) -> None:
        silent = [n for n, one in self._members.items() if self._round - one.heard > SILENT_ROUNDS]
        starting = self._supervisor.processes.keys() - self._members.keys()
        self._expected = {name: self._expected.get(name, self._round) for name in starting}
        for name, since in self._expected.items():
            process = self._supervisor.processes[name]
            if self._round - since > (SILENT_ROUNDS if process.has_served else START_ROUNDS):
                self._has_room &= process.role != "host" or process.has_served
                silent.append(name)
        for name in silent:
            if name in self._supervisor.processes:
                log.error("%s does not report, so it is replaced", name)
                await self._cluster.kill(name)
            else:
                self._forget(name, has_died=True)

    def _reconcile(self, is_news: bool = True) -> None:
        """Start what is missing, and retire what is not needed."""
        before = repr(self._supervisor.processes)
        if self._round >= SETTLE_ROUNDS or self._is_stopping:
            for number, launch in list(self._launches.items()):
                self._reconcile_workers(number, launch)
        self._reconcile_hosts()
        if is_news or before != repr(self._supervisor.processes):
            self._revision += 1
        self._notify()
        self._save()

    def _reconcile_workers(self, number: int, launch: _Launch) -> None:
        members = [one.report.member for one in self._members.values()]
        members = [one for one in members if one.launch == number and one.role != "worker"]
        launch.gpus.update({one.gpu: self._round for one in members if one.gpu})
        is_replaced = not members and number < max(self._launches)
        for gpu, needed in list(launch.gpus.items()):
            if self._round - needed > IDLE_ROUNDS or is_replaced or self._is_stopping:
                del launch.gpus[gpu]
        for key, (_, failed) in list(launch.failures.items()):
            if self._round - failed > RETRY_ROUNDS:
                del launch.failures[key]
        workers = self._supervisor.named("worker", number).values()
        for worker in workers:
            worker.is_retiring |= worker.gpu not in launch.gpus
        for gpu in launch.gpus.keys() - launch.failures.keys() - {one.gpu for one in workers}:
            self._supervisor.start(Process("worker", number, gpu), launch.settings)
        if is_replaced and not workers:
            del self._launches[number]
            shutil.rmtree(self._folder / str(number), ignore_errors=True)

    def _reconcile_hosts(self) -> None:
        if (launch := self._current()) is None:
            return
        number = next(number for number, one in self._launches.items() if one is launch)
        default, cameras = launch.rollout.plan.serving[0].name, self._cameras
        cameras.configure({name: one.with_model(default) for name, one in launch.cameras.items()})
        if self._round < SETTLE_ROUNDS and not self._is_stopping:
            return
        for name, host in self._supervisor.named("host").items():
            is_needed = host.launch == number and cameras.assignments(name)
            host.is_retiring |= self._is_stopping or not is_needed
        if self._is_stopping or any(p.is_retiring for p in self._supervisor.named("host").values()):
            return  # their cameras are given out once they have ended, with their last counts

        def start(device: str | None = None) -> str:
            process = Process("host", number, device=device, may_wait=self._has_room)
            return self._supervisor.start(process, launch.settings)

        hosts = [name for name, one in self._supervisor.named("host").items() if not one.device]
        if None not in launch.failures:
            hosts += [start() for _ in range(cameras.hosts_wanted(hosts))]
            cameras.spread_over(hosts)
        for name in cameras.unassigned(devices=True):
            if (device := cameras.configs[name].address) not in launch.failures:
                cameras.states[name].host = start(device)

    def _on_end(self, name: str, process: Process) -> None:
        failure = None
        if not process.is_retiring:
            what = "a GPU's worker" if process.role == "worker" else "a camera host"
            cause = process.failure or f"{what} has ended; was the machine out of memory?"
            log.error("%s will be replaced: %s", what, cause)
            if not process.has_served and (launch := self._launches.get(process.launch)):
                launch.failures[process.gpu or process.device] = (failure := cause), self._round
        self._cameras.release(name, failure)
        self._notify_listeners()
        self._forget(name, has_died=not process.failure)

    def _forget(self, name: str, has_died: bool) -> None:
        if member := self._members.pop(name, None):
            self._gone = merged([self._gone, [f for f in member.metrics if f.type != "gauge"]])
            if launch := self._launches.get(member.report.member.launch):
                launch.rollout.remove(member.report.member, has_died)
        self._reconcile()

    def _on_rollout(self) -> None:
        self._notify()
        asyncio.get_running_loop().call_soon(self._reconcile)

    def _current(self) -> _Launch | None:
        """The newest launch that serves."""
        launches = (self._launches[number] for number in sorted(self._launches, reverse=True))
        return next((launch for launch in launches if launch.rollout.is_proven), None)

    def _orders(self, member: Identity) -> Orders:
        process = self._supervisor.processes.get(member.name)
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
            listening=frozenset().union(*(one.listening for one in reports)),
            is_settled=self._round >= SETTLE_ROUNDS,
        )

    def _save(self) -> None:
        if self._is_stopping or self._round < SETTLE_ROUNDS:
            return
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
        await self._wait_for(lambda: self._round >= SETTLE_ROUNDS, rounds=2 * SETTLE_ROUNDS)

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
