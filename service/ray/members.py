"""The GPU's worker and the camera host as Ray actors, and which GPU a process uses."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial

import ray

from yoloserve.engines.backends.choice import choose_backend, visible_ids

from ..logs import start_logging
from ..server.cameras import host
from ..server.causes import cause_of
from ..server.hub.messages import GpuId, Identity
from ..server.hub.supervisor import Process
from ..server.member import Member
from ..server.worker.worker import Worker
from ..settings import Settings
from ..tuning import tune_process
from ..video.cameras.observer import Preview
from .cluster import Placement, RayCluster, session_folder

GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"
LINGER_SECONDS = 10


def own_gpu(settings: Settings, number: int = 0, preferred: Sequence[GpuId] = ()) -> GpuId | None:
    """That of which Ray has given this process a share. With no share, `number` picks one."""
    if settings.backend == "cpu":
        return None
    node = ray.get_runtime_context().get_node_id()
    if ray.get_gpu_ids():
        devices = os.environ[GPU_VARIABLE].split(",")
    else:
        devices = [gpu.device for gpu in preferred if gpu.node == node]
        devices = devices or visible_ids(choose_backend(settings.backend).gpus)
    return GpuId(node, devices[number % len(devices)]) if devices else None


class _Actor:
    def __init__(
        self, application: str, name: str, process: Process, settings: Settings, number: int
    ) -> None:
        start_logging(settings.json_logs)
        tune_process()
        self._cluster, self._settings = RayCluster(application), settings
        node = ray.get_runtime_context().get_node_id()
        self._place = None if process.gpu else Placement(node, number)
        self._running = asyncio.create_task(self._run(name, process, number))
        # The hub ends it sooner, unless the hub is gone for good.
        end = partial(ray.kill, ray.get_runtime_context().current_actor)
        later = asyncio.get_running_loop().call_later
        self._running.add_done_callback(lambda _: later(LINGER_SECONDS, end))

    async def place(self) -> Placement | None:
        return self._place

    async def run(self) -> str | None:
        """Returns when its work has ended, with the cause if that is a failure."""
        try:
            await asyncio.shield(self._running)
        except ExceptionGroup as group:
            return cause_of(group.exceptions[0])
        except Exception as error:
            return cause_of(error)
        return None

    async def _run(self, name: str, process: Process, number: int) -> None:
        gpu = process.gpu or own_gpu(self._settings, number, process.gpus)
        identity = Identity(name, process.role, process.launch, gpu)
        await self._work(Member(identity, self._settings, self._cluster.call, session_folder))

    async def _work(self, member: Member) -> None:
        raise NotImplementedError


class GpuWorker(_Actor):
    async def _work(self, member: Member) -> None:
        assert member.identity.gpu
        os.environ[GPU_VARIABLE] = member.identity.gpu.device  # the replicas hold Ray's shares
        await Worker(member).run()


class CameraHost(_Actor):
    _host: host.CameraHost | None = None

    async def _work(self, member: Member) -> None:
        self._host = host.CameraHost(member)
        await self._host.run()

    async def preview(self, name: str, boxes: bool, width: int | None) -> Preview | None:
        return await self._host.preview(name, boxes, width) if self._host else None
