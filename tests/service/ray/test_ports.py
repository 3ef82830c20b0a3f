import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from ray._private.ray_constants import DEFAULT_DASHBOARD_AGENT_LISTEN_PORT
from ray.autoscaler._private.constants import AUTOSCALER_METRIC_PORT
from ray.dashboard.consts import DASHBOARD_METRIC_PORT
from ray.serve.config import HTTPOptions

from tests.deploy.support import running
from tests.support.server import wait_until
from yoloserve.service.ray import local
from yoloserve.service.ray.internals import proxy_config
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.ray.proxy import PROGRAM
from yoloserve.service.ray.server import cause


def test_a_reserved_port_is_kept_for_the_server_that_asks_for_it():
    ports = set(map(int, reserve_ports(50)))
    assert len(ports) == 50
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in ports
    for port in ports:
        with socket.create_server(("127.0.0.1", port)) as server:
            socket.create_connection(("127.0.0.1", port)).close()
            server.accept()[0].close()


def test_a_port_that_ray_takes_without_asking_is_never_reserved(monkeypatch):
    rays = {AUTOSCALER_METRIC_PORT, DASHBOARD_METRIC_PORT, DEFAULT_DASHBOARD_AGENT_LISTEN_PORT}
    assert rays == local.FIXED_PORTS
    monkeypatch.setattr(local, "FIXED_PORTS", range(0, 65536, 3))
    ports = reserve_ports(50)
    assert len(ports) == 50
    assert all(int(port) % 3 for port in ports)


def proxy_command(config, port):
    rays = proxy_config(
        config.parent,
        application=None,
        replica_ports=[],
        http_options=HTTPOptions(host="127.0.0.1", port=port),
        metrics_auth_required=True,
        metrics_enabled=False,
        log_target=f"127.0.0.1:{reserve_ports(1)[0]}",
    )
    config.write_text(rays)
    return Path(sys.executable).with_name(PROGRAM), "-db", "-dR", "-f", config


def test_a_port_that_is_taken_while_ray_starts_is_named_as_the_cause(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        command = proxy_command(tmp_path / "config", port)
        report = subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
    assert cause(report) == f"cannot bind socket (Address already in use) for [127.0.0.1:{port}]"
    assert cause("Traceback:\n  File x\nValueError: no weights\n") == "ValueError: no weights"


def test_the_proxy_gives_up_its_port_when_its_parent_is_killed(tmp_path):
    port = int(reserve_ports(1)[0])

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    command = proxy_command(tmp_path / "config", port)
    with running("sh", "-c", '"$@" & wait', "sh", *command) as parent:
        wait_until(listens)
        (proxy,) = parent.children()
        parent.kill()
        try:
            wait_until(lambda: not listens(), 30)
        finally:
            with suppress(psutil.NoSuchProcess):
                proxy.kill()
