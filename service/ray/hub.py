"""Gathers every replica's metrics, so that whichever one is scraped speaks for the whole server."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from prometheus_client import Metric
from ray.exceptions import RayError

from ..server.metrics import exposition, merged
from .internals import head_node_resources

IDLE_SECONDS = 5.0  # a replica reports this often unasked
ANSWER_SECONDS = 1.0  # a scrape waits this long for the other replicas
GONE_SECONDS = 3600.0  # a replica that is silent for this long will not come back


class Hub:
    """An actor. Each replica keeps a call to `report` open, whose return asks it for a new one."""

    def __init__(self) -> None:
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


class HubClient:
    def __init__(self, application: str, snapshot: Callable[[], list[Metric]]) -> None:
        self._snapshot = snapshot
        self._replica = uuid.uuid4().hex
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
            .remote()
        )
        self._task = asyncio.create_task(self._keep_reporting())

    async def _keep_reporting(self) -> None:
        while True:
            try:
                await self._hub.report.remote(self._replica, self._snapshot())
            except RayError:  # Ray is restarting the hub
                await asyncio.sleep(1)

    async def close(self) -> None:
        self._task.cancel()
        with suppress(RayError, TimeoutError):
            await asyncio.wait_for(self._hub.leave.remote(self._replica, self._snapshot()), 2)

    async def scrape(self) -> bytes:
        return await self._hub.scrape.remote(self._replica, self._snapshot())


def hub_name(application: str) -> str:
    return f"{application}-metrics"
