"""Ways to stop a server. SIGTERM under load is in `test_faults`."""

import os
import signal
import socket
import subprocess
import time

import psutil
import pytest

from tests.deploy.support import running
from tests.support.models import blob_picture, encode
from tests.support.server import COMMAND, Server, post_head, titled, wait_until
from yoloserve.service.ray.local import reserve_ports

pytestmark = pytest.mark.slow


def test_a_closed_terminal_finishes_an_upload_and_leaves_no_process(blobs, request):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    picture = encode(blob_picture())
    with (
        Server("--model", blobs, "--backend", "cpu", own_group=True) as server,
        socket.create_connection(("127.0.0.1", server.port), timeout=60) as uploading,
    ):
        uploading.sendall(post_head(len(picture)) + picture[:10])
        assert server.detect(picture).is_success  # the one replica has seen the upload by now
        processes = server.processes()
        os.killpg(server.process.pid, signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(3)
        uploading.sendall(picture[10:])
        assert uploading.recv(4096).startswith(b"HTTP/1.1 200")
        assert server.process.wait(90) == 0
    assert not any(map(psutil.Process.is_running, processes))


@pytest.mark.parametrize(("part", "stuck"), [("gcs_server", False), ("ray::ServeController", True)])
def test_sigterm_ends_a_start_that_waits_for_ray(blobs, part, stuck):
    options = ("--model", blobs, "--backend", "cpu", "--port", *reserve_ports(1))
    with running(*COMMAND, "serve", *options) as server:
        found = wait_until(lambda: titled(part, server.children(recursive=True)))
        if stuck:
            found[0].suspend()
            time.sleep(1)  # the server is now in a call that cannot return
        processes = server.children(recursive=True)
        server.terminate()
        assert server.wait(60) == 0
        assert not any(map(psutil.Process.is_running, processes))
