"""Starts the GPUs' workers and the camera hosts, and notices when one has ended."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from ...settings import Settings
from ..causes import cause_of
from .cameras import Cameras
from .launch import Launch
from .messages import GpuId

log = logging.getLogger(__name__)

# These count the hub's rounds of a second, so that a hub that was held up takes nobody for frozen.
SILENT_ROUNDS = 15  # after which a member is frozen; Ray gives a replica as long
START_ROUNDS = 300  # for a first heartbeat, which may have to wait for a new node
RETRY_ROUNDS = 20  # before a process that could not start is tried again
IDLE_ROUNDS = 60  # for a worker that nobody uses, or a hub that awaits its first replica


@dataclass
class Process:
    role: Literal["worker", "host"]
    launch: int
    gpu: GpuId | None = None  # a worker's
    device: str | None = None  # the local device that a host must have
    gpus: tuple[GpuId, ...] = ()  # the launch's, of which a host takes one if its node has any
    may_wait: bool = True  # for the cluster to add a node
    has_served: bool = False
    is_retiring: bool = False
    failure: str | None = None  # why it has ended, if it could tell


class Cluster(Protocol):
    """What the hub needs of Ray."""

    async def start(self, name: str, process: Process, settings: Settings) -> None: ...

    async def wait(self, name: str) -> str | None:
        """Returns when it has ended, with its own account of a failure."""

    async def kill(self, name: str) -> None: ...

    async def is_deployed(self) -> bool:
        """Whether Serve still has the application, even if that has no replica now."""


class Supervisor:
    def __init__(
        self,
        cluster: Cluster,
        cameras: Cameras,
        running: Mapping[str, Process],
        on_end: Callable[[str, Process], None],
    ) -> None:
        """`running` are those that an earlier hub has started."""
        self.round = 0  # the hub's clock
        self.processes = dict(running)
        self._cluster, self._cameras, self._on_end = cluster, cameras, on_end
        self._tasks = {name: asyncio.create_task(self._run(name, None)) for name in running}
        self._unheard: dict[str, int] = {}  # processes that are no members, since which round
        self._full_until = 0  # the round until which hosts do not wait for a new node

    def keep_workers(self, launch: Launch) -> bool:
        """One for each of the GPUs that it has lately needed. Returns whether it has any."""
        launch.gpus = {gpu: at for gpu, at in launch.gpus.items() if self.round - at <= IDLE_ROUNDS}
        for key, (_, failed) in list(launch.failures.items()):
            if self.round - failed > RETRY_ROUNDS:
                del launch.failures[key]
        workers = [one for one in self._named("worker").values() if one.launch == launch.number]
        for worker in workers:
            worker.is_retiring |= worker.gpu not in launch.gpus
        for gpu in launch.gpus.keys() - launch.failures.keys() - {one.gpu for one in workers}:
            self._start(Process("worker", launch.number, gpu), launch)
        return bool(workers)

    def keep_hosts(self, launch: Launch) -> None:
        """A host for each camera. Only this launch has any."""
        cameras, hosts = self._cameras, self._named("host")
        for name, host in hosts.items():
            host.is_retiring |= host.launch != launch.number or not cameras.assignments(name)
        if any(host.is_retiring for host in hosts.values()):
            return  # their cameras are given out once they have ended, with their last counts

        def start(device: str | None = None) -> str:
            gpus, may_wait = tuple(launch.gpus), self.round >= self._full_until
            host = Process("host", launch.number, device=device, gpus=gpus, may_wait=may_wait)
            return self._start(host, launch)

        if None not in launch.failures:
            shared = [name for name, host in hosts.items() if not host.device]
            cameras.spread_over(shared + [start() for _ in range(cameras.hosts_wanted(shared))])
        for name in cameras.unassigned(devices=True):
            if (device := cameras.configs[name].address) not in launch.failures:
                cameras.states[name].host = start(device)

    async def kill_unresponsive(self, heard: Mapping[str, int]) -> list[str]:
        """`heard` has the round of each member's last heartbeat. Returns the silent replicas."""
        starting = self.processes.keys() - heard.keys()
        self._unheard = {name: self._unheard.get(name, self.round) for name in starting}
        replicas = []
        for name, since in {**heard, **self._unheard}.items():
            process = self.processes.get(name)
            is_starting = bool(process and name in starting and not process.has_served)
            if process and process.role == "host" and process.is_retiring and is_starting:
                await self._cluster.kill(name)  # or it holds up other cameras until it has a node
                continue
            if self.round - since <= (START_ROUNDS if is_starting else SILENT_ROUNDS):
                continue
            if process is None:
                replicas.append(name)
                continue
            if is_starting:
                process.failure = f"it has not started in {START_ROUNDS} s; is the cluster full?"
                self._full_until = self.round + START_ROUNDS
            log.error("%s does not report, so it is replaced", name)
            await self._cluster.kill(name)
        return replicas

    async def end_all(self, role: str, seconds: float) -> None:
        """They get that long to end in good order."""
        for process in self._named(role).values():
            process.is_retiring = True
        if tasks := [task for name, task in self._tasks.items() if name in self._named(role)]:
            await asyncio.wait(tasks, timeout=seconds)
        for name in self._named(role):
            await self._cluster.kill(name)

    def _named(self, role: str) -> dict[str, Process]:
        return {name: one for name, one in self.processes.items() if one.role == role}

    def _start(self, process: Process, launch: Launch) -> str:
        name = f"{process.role}-{secrets.token_hex(4)}"
        self.processes[name] = process
        self._tasks[name] = asyncio.create_task(self._run(name, launch.settings))
        return name

    async def _run(self, name: str, settings: Settings | None) -> None:
        process = self.processes[name]
        try:
            if settings:
                await self._cluster.start(name, process, settings)
            process.failure = await self._cluster.wait(name) or process.failure
        except Exception as error:
            process.failure = cause_of(error)
        await self._cluster.kill(name)
        del self.processes[name], self._tasks[name]
        self._on_end(name, process)
