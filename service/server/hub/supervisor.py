"""Starts the GPUs' workers and the camera hosts, and notices when one has ended."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from ...settings import Settings
from ..causes import cause_of
from .messages import GpuId

log = logging.getLogger(__name__)


@dataclass
class Process:
    role: Literal["worker", "host"]
    launch: int
    gpu: GpuId | None = None  # a worker's
    device: str | None = None  # the local device that a host must have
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
        running: Mapping[str, Process],
        on_end: Callable[[str, Process], None],
    ) -> None:
        """`running` are those that an earlier hub has started."""
        self.processes = dict(running)
        self._cluster, self._on_end = cluster, on_end
        self._tasks = {name: asyncio.create_task(self._run(name, None)) for name in running}

    def named(self, role: str, launch: int | None = None) -> dict[str, Process]:
        processes = self.processes.items()
        return {n: one for n, one in processes if one.role == role and launch in (None, one.launch)}

    def start(self, process: Process, settings: Settings) -> str:
        name = f"{process.role}-{secrets.token_hex(4)}"
        self.processes[name] = process
        self._tasks[name] = asyncio.create_task(self._run(name, settings))
        return name

    async def wait_for_all(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    async def _run(self, name: str, settings: Settings | None) -> None:
        process = self.processes[name]
        try:
            if settings:
                await self._cluster.start(name, process, settings)
            process.failure = await self._cluster.wait(name)
        except Exception as error:
            process.failure = cause_of(error)
        await self._cluster.kill(name)
        del self.processes[name], self._tasks[name]
        self._on_end(name, process)
