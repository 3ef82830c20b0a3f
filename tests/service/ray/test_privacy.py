"""What another user of the machine, or of its network, can reach of a server."""

import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import grpc
import httpx
import psutil
import pytest

from tests.support.server import Server, titled, wait_until
from yoloserve.service.ray import janitor

pytestmark = pytest.mark.slow


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def open_ports(processes):
    """Those that listen beyond loopback, by their process's title."""
    return [
        (process.cmdline()[0], one.laddr.port)
        for process in processes
        for one in process.net_connections("tcp")
        if one.status == psutil.CONN_LISTEN and not one.laddr.ip.endswith(("127.0.0.1", "::1"))
    ]


def test_a_server_is_private_and_leaves_nothing_when_it_is_killed(blobs):
    with Server("--model", blobs, "--backend", "cpu", env={"RAY_AUTH_MODE": "disabled"}) as server:
        processes = server.processes()
        folder = Path(titled("raylet/raylet", processes)[0].environ()["HOME"]).parent
        assert (folder.parent, stat.S_IMODE(folder.stat().st_mode)) == (Path("/tmp"), 0o700)
        assert blobs.with_suffix(".weights").read_bytes() in [
            file.read_bytes() for file in folder.glob("*/session_2*/yoloserve/*/*/*")
        ]

        for title, port in open_ports(filter(is_alive, processes)):
            if "ServeReplica" in title:
                with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
                    call = channel.unary_unary("/ray.serve.ASGIService/HandleRequest")
                    with pytest.raises(grpc.RpcError) as refusal:
                        call(b"", timeout=30)
                assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
            else:
                reply = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False)
                assert reply.status_code == 401, title

        server.process.kill()
        wait_until(lambda: not folder.exists() and not any(map(is_alive, processes)), 30)


def test_the_next_start_removes_the_folder_of_a_server_that_died_with_its_janitor(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(janitor, "PARENT", tmp_path)  # in /tmp, any test's server would remove it
    hold = f"import {janitor.__name__} as j; j.PARENT = j.Path({str(tmp_path)!r})\n"
    hold += "with j.private_folder() as f: print(f); input()"
    command = [sys.executable, "-u", "-c", hold]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        theirs = Path(other.stdout.readline().decode().strip())
        with janitor.private_folder():
            assert theirs.exists()
        (child,) = psutil.Process(other.pid).children()
        os.kill(child.pid, signal.SIGKILL)
        other.kill()
    assert theirs.exists()
    with janitor.private_folder() as ours:
        assert not theirs.parent.exists()
    assert not ours.parent.exists()
