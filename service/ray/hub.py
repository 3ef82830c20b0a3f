"""The one actor that a server's replicas share. It lives on the head node.

It gathers their metrics, so that whichever one is scraped speaks for the whole server. And it holds
the `Coordinator`, from which they all get the same models.
"""

import asyncio
import os
import shutil
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import ray
from prometheus_client import Metric
from ray.exceptions import RayError, RayTaskError

from yoloserve.engines.errors import EngineError

from ..server.metrics import exposition, merged
from ..server.rollout.coordinator import Coordinator
from .internals import head_node_resources
from .proxy.failure import note_start

IDLE_SECONDS = 5.0  # a replica reports this often unasked
ANSWER_SECONDS = 1.0  # a scrape waits this long for the other replicas
DEAD_SECONDS = 15.0  # a rollout does not wait for a replica that is silent for this long
GONE_SECONDS = 3600.0  # a replica that is silent for this long will not come back


class Hub:
    """An actor. Each replica keeps a call to `report` open, whose return asks it for a new one."""

    def __init__(self, application: str) -> None:
        self._folder = session_folder() / hub_name(application).replace("/", "-")
        # By launch. While Serve replaces a deployment with a new one, each has its own models.
        self._coordinators: dict[int, Coordinator] = {}
        self._threads = ThreadPoolExecutor(1024)  # each watching replica keeps one waiting
        self._reports: dict[str, tuple[float, list[Metric]]] = {}
        self._gone: list[Metric] = []  # counts outlive their replica, so that sums never fall
        self._wanted, self._arrived = asyncio.Event(), asyncio.Condition()

    async def report(self, replica: str, snapshot: list[Metric]) -> None:
        self._reports[replica] = (time.monotonic(), snapshot)
        wanted = self._wanted
        async with self._arrived:
            self._arrived.notify_all()
        with suppress(TimeoutError):
            await asyncio.wait_for(wanted.wait(), IDLE_SECONDS)

    async def leave(self, replica: str, snapshot: list[Metric]) -> None:
        for coordinator in self._coordinators.values():
            coordinator.leave(replica)
        self._reports.pop(replica, None)
        self._gone = merged([self._gone, [f for f in snapshot if f.type != "gauge"]])

    async def scrape(self, replica: str, snapshot: list[Metric]) -> bytes:
        asked = time.monotonic()
        self._reports[replica] = (asked, snapshot)
        self._wanted.set()
        self._wanted = asyncio.Event()

        def all_answered() -> bool:
            times = (when for when, _ in self._reports.values())
            return not any(asked - 2 * IDLE_SECONDS < when < asked for when in times)

        with suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS), self._arrived:
                await self._arrived.wait_for(all_answered)
        snapshots = []
        for name, (when, families) in list(self._reports.items()):
            if when < asked - 2 * IDLE_SECONDS:
                families = [family for family in families if family.type != "gauge"]
            if when < asked - GONE_SECONDS:
                self._gone = merged([self._gone, families])
                del self._reports[name]
            else:
                snapshots.append(families)
        return exposition(merged([*snapshots, self._gone]))

    async def note_start(self, failed: bool) -> None:
        note_start(failed)

    async def coordinate(self, launch: int, method: str, *arguments: object) -> object:
        """Call a method of the launch's `Coordinator`."""
        if launch not in self._coordinators:
            self._coordinators[launch] = Coordinator(self._folder / str(launch), self._is_alive)
            note_start(failed=False)
        for earlier in [one for one in self._coordinators if one < launch]:
            if self._coordinators[earlier].is_deserted():
                shutil.rmtree(self._coordinators.pop(earlier).scratch, ignore_errors=True)
        call = getattr(self._coordinators[launch], method)
        return await asyncio.wrap_future(self._threads.submit(call, *arguments))

    async def delete_files(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _is_alive(self, replica: str) -> bool:
        report = self._reports.get(replica)
        return report is not None and time.monotonic() - report[0] < DEAD_SECONDS


class _RemoteCoordinator:
    """Has the methods of `Coordinator`. Each blocks until the hub has answered, or restarted."""

    def __init__(self, hub: Any, launch: int) -> None:
        self._coordinate, self._launch = hub.coordinate.options(max_task_retries=-1), launch
        self.scratch = session_folder()

    def __getattr__(self, method: str) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            try:
                return ray.get(self._coordinate.remote(self._launch, method, *arguments))
            except RayTaskError as error:  # whose text is a whole traceback
                raise error.cause from None

        return call


class HubClient:
    def __init__(self, application: str, snapshot: Callable[[], list[Metric]]) -> None:
        self._snapshot = snapshot
        self.replica = uuid.uuid4().hex
        self._hub: Any = (
            ray.remote(Hub)
            .options(
                name=hub_name(application),
                namespace="serve",
                get_if_exists=True,
                lifetime="detached",
                max_restarts=-1,
                num_cpus=0,
                # On a worker node it would keep that node from being removed once it is empty.
                resources=head_node_resources(),
            )
            .remote(application)
        )
        self._task = asyncio.create_task(self._keep_reporting())

    async def _keep_reporting(self) -> None:
        while True:
            try:
                await self._hub.report.remote(self.replica, self._snapshot())
            except RayError:  # Ray is restarting the hub
                await asyncio.sleep(1)

    def coordinator(self, launch: int) -> Coordinator:
        self._hub.report.remote(self.replica, self._snapshot())  # or it would be taken for dead
        return cast(Coordinator, _RemoteCoordinator(self._hub, launch))

    async def note_start(self, failed: bool) -> None:
        """Tell this node's proxy and the head's whether the replica has failed to start."""
        note_start(failed)
        with suppress(RayError, TimeoutError):
            await asyncio.wait_for(self._hub.note_start.remote(failed), 2)

    async def close(self) -> None:
        self._task.cancel()
        with suppress(RayError, TimeoutError):
            await asyncio.wait_for(self._hub.leave.remote(self.replica, self._snapshot()), 2)

    async def scrape(self) -> bytes:
        return await self._hub.scrape.remote(self.replica, self._snapshot())


def hub_name(application: str) -> str:
    return f"{application}-hub"


def served_names(application: str, launch: int) -> list[str]:
    hub = ray.get_actor(hub_name(application), namespace="serve")
    return ray.get(hub.coordinate.remote(launch, "served_names"))


def remove_hub(application: str) -> None:
    """From a cluster that goes on running."""
    with suppress(ValueError):  # no replica got as far as starting it
        hub = ray.get_actor(hub_name(application), namespace="serve")
        with suppress(RayError):
            ray.get(hub.delete_files.remote(), timeout=5)
        ray.kill(hub)


def session_folder() -> Path:
    """Where this node keeps the files of the running cluster."""
    context = ray.get_runtime_context()
    folder = Path(context.get_temp_dir(), context.get_session_name(), "yoloserve")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # On a cluster of the user's own, Ray's folders are writable by all.
    if (status := folder.lstat()).st_uid != os.getuid() or status.st_mode & 0o077:
        raise EngineError(f"{folder} is not private to this user; remove it")
    return folder
