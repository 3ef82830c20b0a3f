import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.deploy.support import running
from tests.support.server import wait_until
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.ray.proxy import PROGRAM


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


def test_the_proxy_gives_up_its_port_when_its_parent_is_killed(tmp_path):
    config, port = tmp_path / "config", int(reserve_ports(1)[0])
    settings = "global\n maxconn 16\n tune.bufsize 32768\n"
    config.write_text(f"{settings}listen any\n bind 127.0.0.1:{port}\n")

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    program = Path(sys.executable).with_name(PROGRAM)
    with running("sh", "-c", '"$@" & wait', "sh", program, "-db", "-f", config) as parent:
        wait_until(listens)
        (proxy,) = parent.children()
        parent.kill()
        try:
            wait_until(lambda: not listens(), 30)
        finally:
            with suppress(psutil.NoSuchProcess):
                proxy.kill()
