"""The Ray Serve application. It is one deployment, as a call from one to another costs too much."""

import asyncio
import logging
import os
import secrets
import time
from contextlib import suppress
from typing import Any

from ray import serve
from starlette.types import ASGIApp

from ..errors import Unavailable
from ..http.app import App
from ..http.cors import with_cors
from ..logs import start_logging
from ..server.causes import cause_of
from ..server.delivery.addresses import with_receivers_read
from ..server.hub.messages import HUB, Identity
from ..server.member import LEAVE_SECONDS, Member
from ..server.replica import Replica
from ..settings import Settings
from ..store.address import store_url
from ..tuning import return_freed_memory, tune_process
from ..video.cameras.config import with_cameras_read
from .cluster import session_folder
from .hub import with_hub
from .internals import drain_check
from .members import own_gpu
from .proxy import require_places_for_rules
from .proxy.failure import note_start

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
        json_logs = bool(options.get("json_logs"))
        start_logging(json_logs)
        self._cluster = with_hub(serve.get_replica_context().app_name, json_logs)
        self._member: Member | None = None
        try:
            settings = with_receivers_read(with_cameras_read(Settings.given(**options)))
            await self._start(settings, notice, launch)
        except Exception as error:
            log.error("a replica cannot start: %s", cause_of(error))
            await self._note_start(failed=True)
            await self.__del__()
            raise
        await self._note_start(failed=False)

    async def _start(self, settings: Settings, notice: str | None, launch: int) -> None:
        start_logging(settings.json_logs)
        store_url(settings.store, settings.port)  # checks it
        if not settings.api_key and "YOLOSERVE_API_KEY" in os.environ:  # as from an empty Secret
            log.warning("YOLOSERVE_API_KEY is empty, so the server answers without a key")
        tune_process()
        identity = Identity(f"replica-{secrets.token_hex(4)}", "replica", launch, own_gpu(settings))
        self._member = Member(identity, settings, self._cluster.call, session_folder)
        await self._member.start()
        self._replica = Replica(self._member, notice)
        if not identity.gpu and len(self._member.models.pipelines) > 1:
            return_freed_memory()
        self._feeding = asyncio.create_task(self._replica.cameras.run(drain_check()))
        self._ending = asyncio.create_task(self._replica.videos.end_before_stop(drain_check()))

    async def _note_start(self, failed: bool) -> None:
        """Tell this node's proxy and the head's."""
        note_start(failed)
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self._cluster.call(HUB, "note_start", failed), LEAVE_SECONDS)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return with_cors(App(self._replica), self._replica.settings.cors_origin)

    async def __del__(self) -> None:  # Serve awaits this once the replica has drained
        if member := vars(self).pop("_member", None):
            await member.close()

    async def check_health(self) -> None:
        self._replica.member.check_health()


def application(options: dict[str, Any]) -> serve.Application:
    """The `import_path` of a Serve config. Its `args` are `serve`'s options, with underscores."""
    require_places_for_rules()
    return Deployment.bind(dict(options), None, time.time_ns())  # type: ignore[attr-defined]
