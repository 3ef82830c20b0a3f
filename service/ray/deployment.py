"""The Ray Serve application. It is one deployment, as a call from one to another costs too much."""

import asyncio
import logging
import os
import time
from functools import partial
from typing import Any

import ray
from ray import serve
from starlette.types import ASGIApp

from ..http.app import App
from ..http.cors import with_cors
from ..logs import start_logging
from ..server.causes import cause_of
from ..server.metrics import Metrics
from ..server.replica import Replica
from ..settings import Settings
from .cameras import start_cameras
from .hub import HubClient
from .proxy import require_places_for_rules
from .tuning import return_freed_memory, tune_process
from .worker import open_in_worker

log = logging.getLogger(__name__)


@serve.deployment(
    name="Detector",
    # Ray's own refusal is plain text, so it admits nearly all, and the replica sheds with JSON.
    max_ongoing_requests=4096,
    ray_actor_options={"num_cpus": 0},
    # Ray replaces a replica that misses three checks in a row, so one that is frozen for 15 s. A
    # busy one passes, as the checks need only the event loop, and the models run on other threads.
    health_check_period_s=2,
    health_check_timeout_s=5,
    graceful_shutdown_wait_loop_s=0.2,
    graceful_shutdown_timeout_s=60,
    max_constructor_retry_count=3,
    logging_config={"enable_access_log": False, "log_level": "WARNING"},
)
@serve.ingress()
class Deployment:
    async def __init__(self, options: dict[str, Any], notice: str | None, launch: int) -> None:  # type: ignore[misc]
        """Replicas of the same `launch`, the time of their deployment, serve the same bytes."""
        metrics = Metrics()
        self._hub = HubClient(serve.get_replica_context().app_name, metrics.snapshot)
        try:
            await self._start(Settings.given(**options), metrics, notice, launch)
        except Exception as error:
            log.error("a replica cannot start: %s", cause_of(error))
            await self._hub.note_start(failed=True)
            await self._hub.close()
            raise
        await self._hub.note_start(failed=False)

    async def _start(
        self, settings: Settings, metrics: Metrics, notice: str | None, launch: int
    ) -> None:
        start_logging(settings.json_logs)
        if not settings.api_key and "YOLOSERVE_API_KEY" in os.environ:  # as from an empty Secret
            log.warning("YOLOSERVE_API_KEY is empty, so the server answers without a key")
        tune_process()
        hub, application = self._hub, serve.get_replica_context().app_name
        assigned = ray.get_runtime_context().get_assigned_resources()
        gpu_share = assigned.get("GPU", 1)
        in_worker = partial(open_in_worker, application, launch, settings)
        self._replica = await asyncio.to_thread(
            Replica,
            settings,
            metrics,
            notice,
            hub.scrape,
            gpu_share=gpu_share,
            coordinator=hub.coordinator(launch),
            name=hub.replica,
            open_in_worker=in_worker if gpu_share < 1 else None,
        )
        models = self._replica.models
        if "GPU" in assigned and not models.backend.gpus:
            log.warning("this replica has a GPU, but runs on the CPU: %s", models.backend.reason)
        if not models.backend.gpus and len(models.pipelines) > 1:
            return_freed_memory()
        start_cameras(self._replica.cameras, application)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return with_cors(App(self._replica), self._replica.settings.cors_origin)

    async def __del__(self) -> None:  # Serve awaits this once the replica has drained
        if hasattr(self, "_replica"):
            await self._replica.cameras.close()
            self._replica.models.stop_watching()
        if hasattr(self, "_hub"):
            await self._hub.close()

    async def check_health(self) -> None:
        self._replica.check_health()


def application(options: dict[str, Any]) -> serve.Application:
    """The `import_path` of a Serve config. Its `args` are `serve`'s options, with underscores."""
    require_places_for_rules()
    return Deployment.bind(dict(options), None, time.time_ns())  # type: ignore[attr-defined]
