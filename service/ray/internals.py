"""Everything that we use of Ray and that Ray does not promise to keep. Read it when Ray is raised.

The one other such thing is the text of Ray's HAProxy configuration, to which `proxy/` adds rules.
Ray is imported inside the functions, because it reads its variables when it is first imported.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from yoloserve.engines.errors import EngineError

TESTED_RAY = "2.61.*"  # as in pyproject.toml
FIXED_PORTS = {44217, 44227, 52365}  # any Ray on the host listens on these, even if we hold them
HEAD_RESOURCE = "node:__internal_head__"


class RayChanged(EngineError):
    """The installed Ray lacks something that we rely on."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)  # only the cause, as Ray pickles an error to pass it on

    def __str__(self) -> str:
        return (
            f"yoloserve cannot run on this Ray ({version('ray')}): {self.args[0]}. "
            f"Install the Ray that it is tested with: pip install 'ray[serve]=={TESTED_RAY}'"
        )


@contextmanager
def _needed_to(purpose: str) -> Iterator[None]:
    """Turns the errors that a moved name or a changed signature gives into `RayChanged`."""
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        raise RayChanged(f"it cannot {purpose} ({error})") from error


def skip_cloud_lookup(home: Path) -> None:
    """With this file in HOME, Ray does not ask cloud metadata services where it runs."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")


def local_init_options(folder: Path, preload: list[str]) -> dict[str, Any]:
    """For `ray.init`, which refuses an option that it does not know.

    They keep Ray on loopback with its files in `folder`, and its idle workers import `preload`.
    """
    return {
        "_temp_dir": str(folder),
        "_node_ip_address": "127.0.0.1",
        "_system_config": {"preload_python_modules": preload},
    }


def keep_off_stdout() -> None:
    """Ray prints its news of a lost node or worker to standard output, amid a command's results."""
    with _needed_to("keep Ray's messages out of standard output"):
        from ray._private import worker

        show = worker.print_to_stdstream
        worker.print_to_stdstream = lambda data, ignore_prefix: show(
            data | {"is_err": True}, ignore_prefix
        )


def shield_daemons() -> None:
    """Keep Ray's daemons out of our process group, to which `kill %1` and `timeout` send SIGTERM.

    They must outlive the requests under way. Ray has no setting for it, and they still die with us.
    """
    with _needed_to("give Ray's daemons their own process group"):
        from ray._private import services

        services.ConsolePopen = partial(services.ConsolePopen, process_group=0)  # type: ignore


def require_shielded_daemons() -> None:
    """Once Ray runs: a patch that Ray no longer uses would otherwise fail only at a SIGTERM."""
    raylet = find_raylet()
    if raylet is None:
        raise RayChanged("it started no process named raylet")
    if os.getpgid(raylet.pid) == os.getpgrp():
        raise RayChanged("its daemons are not started through ConsolePopen, which we patch")


def find_raylet() -> psutil.Process | None:
    """The daemon that runs a node's workers, if this process started one and it still runs."""
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if child.name() == "raylet" and child.status() != psutil.STATUS_ZOMBIE:
                return child
    return None


def head_node_resources() -> dict[str, float]:
    """An actor that asks for these runs on the head node."""
    import ray

    if HEAD_RESOURCE not in ray.cluster_resources():  # the actor would wait for it for ever
        raise RayChanged(f"its head node has no resource {HEAD_RESOURCE}")
    return {HEAD_RESOURCE: 0.001}


def drain_check() -> Callable[[], bool]:
    """In a replica: a function that says whether Serve has begun to stop it.

    Serve tells a replica so only after its last request, and a stream of events has no end.
    """
    with _needed_to("tell when a replica is being stopped"):
        from ray._private.worker import global_worker

        replica = global_worker.actors[global_worker.actor_id]._replica_impl
        check = partial(getattr, replica, "_shutting_down")
        check()
    return check


def delete_without_waiting(application: str) -> None:
    from ray import serve

    with _needed_to("delete an application without waiting"):
        serve.delete(application, _blocking=False)


def proxy_config(
    folder: Path,
    application: str | None,
    replica_ports: list[int],
    fallback_port: int | None = None,
    **settings: Any,
) -> str:
    """The HAProxy configuration that Ray would write for one application, or for none.

    Ray's files go in `folder`. `settings` are fields of its `HAProxyConfig`.
    """
    with _needed_to("make a sample of Ray's HAProxy configuration"):
        from ray.serve._private import haproxy
        from ray.serve._private.common import RequestProtocol
        from ray.serve.schema import TargetGroup

        backends = {}
        if application:
            group = TargetGroup(  # type: ignore[call-arg]
                targets=[], route_prefix="/", protocol=RequestProtocol.HTTP, app_name=application
            )
            manager: Any = haproxy.HAProxyManager.__ray_actor_class__  # type: ignore[attr-defined]
            name = manager._generate_backend_name(manager, group)
            backend = haproxy.BackendConfig(name=name, path_prefix="/", app_name=application)
            for number, port in enumerate(replica_ports):
                backend.servers.append(haproxy.ServerConfig(f"replica{number}", "127.0.0.1", port))
            if fallback_port:
                backend.fallback_server = haproxy.ServerConfig(
                    "fallback", "127.0.0.1", fallback_port
                )
            backends[name] = backend
        config = haproxy.HAProxyConfig(
            socket_path=str(folder / "admin"),
            server_state_base=str(folder),
            server_state_file=str(folder / "state"),
            exporter_socket_path=str(folder / "exporter"),
            **settings,
        )
        file = folder / "config"
        haproxy.HAProxyApi(config, backends, str(file))._generate_config_file_internal()
    return file.read_text()
