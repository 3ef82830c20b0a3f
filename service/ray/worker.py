"""Puts a GPU's worker into a Ray actor. The first replica on that GPU starts it."""

import asyncio
import logging
import os
import socket
import time
from functools import partial
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from yoloserve.engines.errors import EngineError
from yoloserve.engines.model import Model

from ..logs import start_logging
from ..server.metrics import Metrics
from ..server.worker.client import Client
from ..server.worker.remote import RemoteBatcher
from ..server.worker.worker import Worker
from ..settings import Settings
from .hub import HubClient, session_folder
from .tuning import tune_process

log = logging.getLogger(__name__)

GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"
IDLE_SECONDS = 10  # with no replica, after which the worker ends and Ray may remove its node
CHECK_SECONDS = 0.5
START_SECONDS = 120  # a worker that has given no address by then is frozen
ATTEMPTS = 3  # a replica may find a worker just as it ends


class GpuWorker:
    """It belongs to no replica, so it outlasts any one of them, and has to end by itself."""

    def __init__(self, application: str, settings: Settings, gpu: str) -> None:
        os.environ[GPU_VARIABLE] = gpu  # the replicas hold Ray's shares of it
        start_logging(settings.json_logs)
        tune_process()
        self._application = application
        self._metrics = Metrics()
        self._address = session_folder() / f"{os.getpid()}.s"  # a socket's path has to be short
        self._address.unlink(missing_ok=True)
        self._worker = Worker(settings, self._metrics, self._address)
        self._watching: asyncio.Task[None] | None = None

    async def address(self) -> str:
        self._watching = self._watching or asyncio.create_task(self._watch())
        self._worker.expect_replica()
        return str(self._address)

    async def _watch(self) -> None:
        hub = HubClient(self._application, self._metrics.snapshot)
        try:
            while self._worker.idle_seconds < IDLE_SECONDS:
                self._worker.check_health()
                await asyncio.sleep(CHECK_SECONDS)
        except EngineError as error:  # only a new process gets a sound CUDA context
            log.error("the GPU's worker ends, and its replicas will be replaced: %s", error)
        finally:
            self._worker.close()
            await hub.close()
            ray.kill(ray.get_runtime_context().current_actor)


def open_in_worker(
    application: str, launch: int, settings: Settings, model: Model
) -> RemoteBatcher:
    """In a replica."""
    for _ in range(ATTEMPTS):
        actor = _find_or_start(application, launch, settings)
        try:
            address = ray.get(actor.address.remote(), timeout=START_SECONDS)
            return RemoteBatcher(model, partial(_connect, address, actor))
        except (RayActorError, GetTimeoutError, ConnectionError, FileNotFoundError) as error:
            cause = str(error).strip().splitlines()[-1]
            if isinstance(error, GetTimeoutError):
                ray.kill(actor)
            time.sleep(1)
    raise EngineError(f"the GPU's worker process did not start: {cause}")


def _connect(address: str, actor: Any) -> Client:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    return Client(connection, end_worker=partial(ray.kill, actor))


def _find_or_start(application: str, launch: int, settings: Settings) -> Any:
    node, gpu = ray.get_runtime_context().get_node_id(), os.environ[GPU_VARIABLE]
    return (
        ray.remote(GpuWorker)
        .options(
            name=f"{application}-worker-{launch}-{node}-{gpu}",
            namespace="serve",
            get_if_exists=True,
            lifetime="detached",
            num_cpus=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        )
        .remote(application, settings, gpu)
    )
