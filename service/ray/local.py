"""A Ray of our own: on loopback, with ports and files that no other server on the host shares."""

import ctypes
import logging
import os
import resource
import secrets
import shutil
import site
import socket
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from platformdirs import user_data_dir

from yoloserve.engines.storage import cache_dir

from . import proxy
from .internals import FIXED_PORTS, skip_cloud_lookup
from .janitor import private_folder

log = logging.getLogger(__name__)

# What Serve needs to be fast, and to replace a replica fast. The Helm chart sets the same.
FAST = {
    "RAY_SERVE_ENABLE_HA_PROXY": "1",
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_HAPROXY_TUNE_BUFSIZE": "262144",
    "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",
    "RAY_worker_niceness": "0",
    # A frozen replica cannot finish its requests, so Ray is not to wait a minute for that.
    "RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS": "1",
}
BANNER = ".*Throughput optimized Ray Serve|  \u2022 |$"
LOCAL = {
    "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "0.5",
    "RAY_SERVE_PROXY_MIN_DRAINING_PERIOD_S": "0.5",
    "PYTHONWARNINGS": "ignore",
    "RAY_DEDUP_LOGS_SKIP_REGEX": BANNER,
    "RAY_DEDUP_LOGS_ALLOW_REGEX": f"^(?!{BANNER})",  # every other line is passed on as it is
    "RAY_DISABLE_WORKER_LOG_PREFIX": "1",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "60",  # a busy host is no reason to restart it
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
    "RAY_memory_monitor_refresh_ms": "0",  # other programs' memory is no reason to kill a replica
}
# Where inference shares a few cores with Ray, Ray's housekeeping would take a tenth of one or two.
FRUGAL = {
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "5000",
    "RAY_SERVE_EVENT_LOOP_MONITORING_INTERVAL_S": "30",
    "RAY_SERVE_HAPROXY_NBTHREAD": "1",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
}
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray has no setting that keeps two kinds of port on loopback, so they must ask for its token.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_SKIP_METRICS": "0",
}
FILES = ("CONFIG_FILE_LOC", "SOCKET_PATH", "EXPORTER_SOCKET_PATH", "SERVER_STATE_FILE")
CONNECTIONS = "RAY_SERVE_HAPROXY_MAXCONN"
USUAL_CONNECTIONS = 4096  # Ray's default
SPARE_FILES = 256  # for HAProxy's listeners, threads and health checks


@contextmanager
def private_environment(frugal: bool = False) -> Iterator[Path]:
    """Set what Ray reads when it is imported. Afterwards, end every process that it left behind."""
    with private_folder() as folder:
        name, ports = str(folder), reserve_ports(5)
        skip_cloud_lookup(home=folder)
        for key, value in (FAST | LOCAL | (FRUGAL if frugal else {})).items():
            os.environ.setdefault(key, value)
        os.environ.update(
            PRIVATE | {f"RAY_SERVE_HAPROXY_{key}": str(folder / key.lower()) for key in FILES},
            RAY_SERVE_HAPROXY_SERVER_STATE_BASE=name,
            RAY_SERVE_HAPROXY_METRICS_SOCKET_PATH=str(folder / "metrics"),
            RAY_SERVE_HAPROXY_STATS_PORT=ports[0],
            RAY_SERVE_HAPROXY_METRICS_PORT=ports[1],
            RAY_SERVE_FALLBACK_PROXY_HTTP_PORT=ports[2],
            RAY_SERVE_FALLBACK_PROXY_GRPC_PORT=ports[3],
            RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{ports[4]}",
            YOLOSERVE_CACHE_DIR=str(cache_dir()),
            XDG_DATA_HOME=user_data_dir(),
            PYTHONUSERBASE=site.getuserbase(),
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            HOME=name,
        )
        os.environ.pop("SERVE_SOCKET_REUSE_PORT_ENABLED", None)  # 0 would drop SO_REUSEADDR
        _use_our_proxy()
        _fit_connections_to_file_limit()
        _adopt_orphans()
        try:
            yield folder
        finally:
            _end_descendants()


def reserve_ports(count: int) -> list[str]:
    """Ports that a server with SO_REUSEADDR can listen on, and that Linux hands to nobody else.

    Ray opens many random ports before it gets to ours. Each stays bound until this process ends.
    """
    ports: list[str] = []
    while len(ports) < count:
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        if (port := holder.getsockname()[1]) not in FIXED_PORTS:
            ports.append(str(port))
        holder.detach()
    return ports


def _use_our_proxy() -> None:
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.argv[0]), *os.get_exec_path()]
    if program := shutil.which(proxy.PROGRAM, path=os.pathsep.join(filter(None, folders))):
        os.environ.setdefault(proxy.VARIABLE, os.path.abspath(program))


def _fit_connections_to_file_limit() -> None:
    """HAProxy does not start unless it may open two sockets for each of its connections."""
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    connections = (files - SPARE_FILES) // 2
    if connections < USUAL_CONNECTIONS and CONNECTIONS not in os.environ:
        os.environ[CONNECTIONS] = str(connections)
        log.warning(
            "the proxy takes only %d connections, as a process may open only %d files; "
            "raise that limit (ulimit -Hn) to %d for the usual %d",
            connections,
            files,
            2 * USUAL_CONNECTIONS + SPARE_FILES,
            USUAL_CONNECTIONS,
        )


def _adopt_orphans() -> None:
    """Stay the ancestor of a process whose parent dies first, as HAProxy's may."""
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)


def _end_descendants() -> None:
    for _ in range(5):  # a dying process may start another
        if not (processes := psutil.Process().children(recursive=True)):
            return
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=1)
