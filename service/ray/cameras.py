"""Puts the cameras' switchboard into a Ray actor, which all of a server's replicas share."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

import ray
from ray.exceptions import RayError

from ..errors import Unavailable
from ..server.cameras.cameras import Cameras
from ..server.cameras.switchboard import Switchboard
from .internals import drain_check, head_node_resources

CALL_SECONDS = 10.0  # longer than any call waits by design
MOST_CALLS = 10_000  # at a time; each replica keeps one open, and so does each preview


class _RemoteSwitchboard:
    """Has the methods of `Switchboard`."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def __getattr__(self, method: str) -> Callable[..., Awaitable[object]]:
        async def call(*arguments: object) -> object:
            try:
                async with asyncio.timeout(CALL_SECONDS):
                    return await getattr(self._actor, method).remote(*arguments)
            except (RayError, TimeoutError) as error:
                raise Unavailable("the cameras' switchboard is starting; try again") from error

        return call


def start_cameras(cameras: Cameras, application: str) -> None:
    """In a replica. The first one starts the actor, and a server without cameras has none."""
    if not cameras.configs:
        return
    actor = (
        ray.remote(Switchboard)
        .options(
            name=_actor_name(application),
            namespace="serve",
            get_if_exists=True,
            lifetime="detached",
            max_restarts=-1,
            max_concurrency=MOST_CALLS,
            num_cpus=0,
            # On a worker node it would keep that node from being removed once it is empty.
            resources=head_node_resources(),
        )
        .remote()
    )
    cameras.start(cast(Switchboard, _RemoteSwitchboard(actor)), drain_check())


def remove_switchboard(application: str) -> None:
    """From a cluster that goes on running."""
    with suppress(ValueError):  # there is none
        ray.kill(ray.get_actor(_actor_name(application), namespace="serve"))


def _actor_name(application: str) -> str:
    return f"{application}-cameras"
