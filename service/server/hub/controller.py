"""Compares what should be running with what is, each second and at each change."""

import asyncio
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

from ...settings import Settings
from ...video.cameras.config import configured_cameras
from ..condition import Condition
from .cameras import Cameras
from .checkpoint import Checkpoint, CheckpointFile
from .files import ModelFiles
from .history import History
from .launch import Launch
from .members import Members
from .messages import GpuId, Heartbeat, Orders
from .rollout import Rollout
from .roster import Roster
from .supervisor import IDLE_ROUNDS, SILENT_ROUNDS, Cluster, Process, Supervisor

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0  # members report as often
SETTLE_ROUNDS = 2  # for all members to find a restarted hub


class Controller:
    """Use it on the hub's loop."""

    def __init__(self, folder: Path, cluster: Cluster, history: History) -> None:
        self._folder, self._cluster, self._history = folder, cluster, history
        self.checkpoint = CheckpointFile(folder / "checkpoint")
        self._saved = saved = self.checkpoint.load()
        self.revision = self._scrape = time.time_ns()  # of the orders
        self._changed = Condition()
        self.launches: dict[int, Launch] = {}
        self.members = Members()
        self.roster = Roster(history, lambda: self.is_settled, self.reconcile)
        self.cameras = Cameras(saved.cameras)
        self.supervisor = Supervisor(cluster, self.cameras, saved.processes, self._on_end)
        self.supervisor.round = 0 if saved.serving else SETTLE_ROUNDS
        self._is_stopping = False

    @property
    def is_settled(self) -> bool:
        return self._round >= SETTLE_ROUNDS

    @property
    def current(self) -> Launch | None:
        """The newest launch that serves."""
        launches = (self.launches[number] for number in sorted(self.launches, reverse=True))
        return next((launch for launch in launches if launch.rollout.is_proven), None)

    async def wait_for(self, condition: Callable[[], bool], rounds: int = 1) -> bool:
        return await self._changed.wait_for(condition, rounds * ROUND_SECONDS)

    def add_launch(self, number: int, settings: Settings, gpus: Sequence[GpuId]) -> None:
        if number not in self.launches:
            files = ModelFiles(self._folder / str(number))
            rollout = Rollout(files, self._saved.serving.get(number, ()), self._on_rollout)
            cameras = configured_cameras(settings)
            self.launches[number] = Launch(number, settings, rollout, cameras, self._round)
            running = self.supervisor.processes.values()  # from before the hub's restart
            gpus = [*gpus, *(one.gpu for one in running if one.gpu and one.launch == number)]
        self.launches[number].gpus.update(dict.fromkeys(gpus, self._round))

    def note(self, heartbeat: Heartbeat) -> None:
        before = self.members.get(heartbeat.member.name)
        self.members.note(heartbeat, self._round)
        if not before:
            self.reconcile()
        elif (before.address, before.listening) != (heartbeat.address, heartbeat.listening):
            self._send_orders()
        elif heartbeat.metrics is not None or (
            (before.roster, before.is_changing) != (heartbeat.roster, heartbeat.is_changing)
        ):
            self._changed.notify()

    def forget(self, name: str, has_died: bool) -> None:
        member = self.members.remove(name, has_died)
        if member and (launch := self.launches.get(member.launch)):
            launch.rollout.remove(member, has_died)
        self.reconcile()

    def orders(self, heartbeat: Heartbeat) -> Orders:
        member, heartbeats, roster = heartbeat.member, self.members.heartbeats, self.roster.state
        process = self.supervisor.processes.get(member.name)
        launch = self.launches.get(member.launch)
        addresses = {
            (one.member.launch, one.member.gpu): one.address for one in heartbeats if one.address
        }
        return Orders(
            self.revision,
            self._scrape,
            stop=process.is_retiring if process else member.role != "replica",
            worker_address=addresses.get((member.launch, member.gpu), ""),
            hosts={name: self.cameras.states[name].host for name in self.cameras.configs},
            cameras=self.cameras.assignments(member.name),
            models=tuple(launch.rollout.plan.labels) if launch else (),
            listening=frozenset().union(*(one.listening for one in heartbeats)),
            roster=roster if roster.number > heartbeat.roster else None,
            is_settled=self.is_settled,
        )

    async def gather_metrics(self) -> None:
        """Ask every member for its metrics. A frozen one is not waited for."""
        self.members.begin_scrape()
        self._scrape += 1
        self._send_orders()
        await self.wait_for(self.members.are_scraped)

    async def run(self) -> None:
        """Makes the rounds. Returns once the application has been deleted."""
        ask_after = self._round + IDLE_ROUNDS  # `serve` starts the hub before it deploys
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            self.supervisor.round += 1
            for replica in await self.supervisor.kill_unresponsive(self.members.heard):
                self.forget(replica, has_died=True)
            self.reconcile(is_news=self._round == SETTLE_ROUNDS)
            for launch in list(self.launches.values()):
                with suppress(OSError, ValueError):  # a full disk, or a file closed meanwhile
                    await asyncio.to_thread(launch.rollout.files.restore)
            if any(one.member.role == "replica" for one in self.members.heartbeats):
                ask_after = self._round + SETTLE_ROUNDS
            elif self._round > ask_after:
                ask_after = self._round + SILENT_ROUNDS
                if not await self._cluster.is_deployed():
                    return

    async def end_all(self, rounds: int) -> None:
        """The hosts go first, or their cameras would be down for want of a worker."""
        self._is_stopping = True
        for role, patience in (("host", rounds), ("worker", min(rounds, 3))):
            asyncio.get_running_loop().call_soon(self.reconcile)  # which gives them their orders
            await self.supervisor.end_all(role, patience * ROUND_SECONDS)

    def reconcile(self, is_news: bool = True) -> None:
        """Start what is missing, retire what is not needed, and tell the members."""
        before = deepcopy(self.supervisor.processes)
        current = self.current if self.roster.state.is_known else None
        if current:
            self.roster.review(current)
            default, cameras = current.rollout.plan.serving[0].name, self.roster.cameras(current)
            self.cameras.configure({n: c.with_model(default) for n, c in cameras.items()})
            self.cameras.are_all_known = self.is_settled and self.roster.state.has_been_read
            self._history.want("cameras", cameras)
        if self.is_settled and not self._is_stopping:
            for launch in list(self.launches.values()):
                self._keep_workers(launch)
            if current:
                self.supervisor.keep_hosts(current)
            self._save()
        self.revision += is_news or before != self.supervisor.processes
        self._changed.notify()

    @property
    def _round(self) -> int:
        return self.supervisor.round

    def _send_orders(self) -> None:
        self.revision += 1
        self._changed.notify()

    def _on_rollout(self) -> None:
        self._changed.notify()
        asyncio.get_running_loop().call_soon(self.reconcile)

    def _keep_workers(self, launch: Launch) -> None:
        members = [one.member for one in self.members.heartbeats]
        users = [one for one in members if one.launch == launch.number and one.role != "worker"]
        launch.gpus.update({one.gpu: self._round for one in users if one.gpu})
        is_new = self._round - launch.began <= SILENT_ROUNDS  # its members have yet to report
        if is_replaced := not (users or is_new) and launch.number < max(self.launches):
            launch.gpus.clear()
        if not self.supervisor.keep_workers(launch) and is_replaced:
            del self.launches[launch.number]
            shutil.rmtree(self._folder / str(launch.number), ignore_errors=True)

    def _on_end(self, name: str, process: Process) -> None:
        failure = None
        if not process.is_retiring:
            what = "a GPU's worker" if process.role == "worker" else "a camera host"
            cause = process.failure or "its process has ended; was the machine out of memory?"
            log.error("%s will be replaced: %s", what, cause)
            if not process.has_served and (launch := self.launches.get(process.launch)):
                launch.failures[process.gpu or process.device] = (failure := cause), self._round
        if process.role == "host":
            self.cameras.release(name, failure)
            self._history.end_host(name, process.failure or "its host's process has ended")
        self.forget(name, has_died=not process.failure)

    def _save(self) -> None:
        rollouts = {number: launch.rollout for number, launch in self.launches.items()}
        checkpoint = Checkpoint.model_construct(
            serving={number: one.plan.serving for number, one in rollouts.items() if one.is_proven},
            processes=self.supervisor.processes,
            cameras=self.cameras.states,
        )
        self.checkpoint.save(checkpoint)
