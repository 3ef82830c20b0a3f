import socket
import subprocess
import sys

import psutil


def test_other_users_cannot_read_the_address_that_is_tracked(blobs):
    with socket.create_server(("127.0.0.1", 0)) as camera:
        camera.settimeout(120)
        address = f"rtsp://me:hunter2@127.0.0.1:{camera.getsockname()[1]}/"
        command = [sys.executable, "-m", "yoloserve.service.cli", "track", address]
        with subprocess.Popen([*command, "--model", blobs]) as process, camera.accept()[0]:
            shown = psutil.Process(process.pid).cmdline()
            process.kill()
    assert shown[3:] == ["track", "*" * len(address), "--model", str(blobs)]
