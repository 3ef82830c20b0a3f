"""The hub as a Ray actor, on the head node."""

import asyncio
import logging
import os

import ray

from ..logs import start_logging
from ..server.hub import hub
from ..server.hub.messages import HUB
from ..tuning import tune_process
from .cluster import RayCluster, session_folder
from .internals import head_node_resources
from .proxy.failure import note_start


class Hub(hub.Hub):
    def __init__(self, application: str, json_logs: bool) -> None:
        start_logging(json_logs)
        tune_process()
        folder = session_folder() / application.replace("/", "-")
        super().__init__(folder, RayCluster(application))
        self._running = asyncio.create_task(self._run_and_end())

    async def _run_and_end(self) -> None:
        try:
            await self.run()
        except Exception:  # Ray then restarts it
            logging.getLogger(__name__).exception("the hub has failed")
            os._exit(1)
        ray.kill(ray.get_runtime_context().current_actor)

    async def note_start(self, failed: bool) -> None:
        """For the head's proxy."""
        note_start(failed)


def with_hub(application: str, json_logs: bool) -> RayCluster:
    """Starts the application's hub, unless it is running."""
    cluster = RayCluster(application)
    # On a worker node it would keep that node from being removed once it is empty.
    options = {"max_restarts": -1, "max_task_retries": -1, "resources": head_node_resources()}
    cluster.add(HUB, Hub, json_logs, get_if_exists=True, **options)
    return cluster
