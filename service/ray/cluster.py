"""The hub's processes as Ray actors: where each starts, and how they call each other."""

import asyncio
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray import serve
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from yoloserve.engines.errors import EngineError

from ..errors import Unavailable
from ..server.hub.messages import HUB
from ..server.hub.supervisor import Process
from ..settings import Settings

# A resource that the chart gives its pods. A host that finds none free makes Ray add a pod.
HOSTS_RESOURCE = "camera_hosts"
STOP_SECONDS = 20
MOST_CALLS = 10_000  # that an actor has open at a time
ACTOR = {"namespace": "serve", "lifetime": "detached", "num_cpus": 0, "max_concurrency": MOST_CALLS}


class Placement(NamedTuple):
    node: str | None = None  # None while Ray has to find one
    number: int = 0  # among the node's hosts, which take its GPUs in turn


class RayCluster:
    """Actors are detached, so that they go on while Ray restarts the hub."""

    def __init__(self, application: str) -> None:
        self.application = application
        self._actors: dict[str, Any] = {}
        self._places: dict[str, Placement] = {}  # of the camera hosts
        self._can_ask_for_nodes = False

    async def call(self, process: str, method: str, *arguments: object) -> Any:
        try:
            if process not in self._actors:
                full_name = f"{self.application}-{process}"
                self._actors[process] = await asyncio.to_thread(ray.get_actor, full_name, "serve")
            return await getattr(self._actors[process], method).remote(*arguments)
        except RayTaskError as error:  # whose text is a whole traceback
            raise error.cause from None
        except (RayError, ValueError) as error:
            self._actors.pop(process, None)
            raise Unavailable(f"the server's {process} is gone") from error

    @property
    def hub(self) -> Any:
        return self._actors[HUB]

    def add(self, name: str, kind: type, *arguments: object, **options: object) -> None:
        actor: Any = ray.remote(kind).options(name=f"{self.application}-{name}", **ACTOR, **options)
        self._actors[name] = actor.remote(self.application, *arguments)

    async def start(self, name: str, process: Process, settings: Settings) -> None:
        from .members import CameraHost, GpuWorker

        if process.gpu:
            kind: type = GpuWorker
            options = _on(process.gpu.node)
        else:
            kind, options = CameraHost, await self._place_host(name, process, settings)
        number = self._places.get(name, Placement()).number
        await asyncio.to_thread(self.add, name, kind, name, process, settings, number, **options)

    async def _place_host(self, name: str, host: Process, settings: Settings) -> dict[str, Any]:
        listed = await asyncio.to_thread(ray.nodes)
        nodes = {one["NodeID"]: one["Resources"] for one in listed if one["Alive"]}
        # It is remembered, as the last node that has the resource may be the one that was lost.
        self._can_ask_for_nodes |= any(HOSTS_RESOURCE in has for has in nodes.values())
        if self._can_ask_for_nodes and host.may_wait and not host.device:
            self._note_place(name, None)
            return {"resources": {HOSTS_RESOURCE: 1}, "scheduling_strategy": "SPREAD"}
        if host.device and len(nodes) > 1:
            look: Any = ray.remote(lambda path: os.path.exists(path)).options
            nodes = {
                node: has
                for node, has in nodes.items()
                if await look(num_cpus=0, **_on(node)).remote(host.device)
            }
            if not nodes:
                raise EngineError("no node of the cluster has this device")
        needs = ["CPU"] if settings.backend == "cpu" else ["GPU", "CPU"]
        kinds = ([node for node, has in nodes.items() if has.get(need)] for need in needs)
        load = Counter(place.node for place in self._places.values())
        node = min(next(filter(None, kinds), list(nodes)), key=load.__getitem__)
        self._note_place(name, node)
        return _on(node)

    def _note_place(self, name: str, node: str | None) -> None:
        taken = {place.number for place in self._places.values() if node in (None, place.node)}
        self._places[name] = Placement(node, min(set(range(len(taken) + 1)) - taken))

    async def wait(self, name: str) -> str | None:
        with suppress(Unavailable):
            if place := await self.call(name, "place"):  # Ray or an earlier hub may have chosen it
                self._places[name] = place
            return await self.call(name, "run")
        return None

    async def kill(self, name: str) -> None:
        self._places.pop(name, None)
        if actor := self._actors.pop(name, None):
            await asyncio.to_thread(ray.kill, actor)

    async def is_deployed(self) -> bool:
        return self.application in (await asyncio.to_thread(serve.status)).applications

    def stop_hub(self) -> None:
        """It ends all that it has started, and stores the cameras' last events."""
        with suppress(RayError):
            ray.get(self.hub.stop.remote(), timeout=STOP_SECONDS)


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def session_folder() -> Path:
    """Where this node keeps the files of the running cluster."""
    context = ray.get_runtime_context()
    folder = Path(context.get_temp_dir(), context.get_session_name(), "yoloserve")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # On a cluster of the user's own, Ray's folders are writable by all.
    if (status := folder.lstat()).st_uid != os.getuid() or status.st_mode & 0o077:
        raise EngineError(f"{folder} is not private to this user; remove it")
    return folder
