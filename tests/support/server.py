import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from yoloserve.service.ray.local import reserve_ports

COMMAND = [sys.executable, "-m", "yoloserve.service.cli"]


def run(*arguments, **options):
    """Run a command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.1)
    return result


def zone_at_noon():
    """A time zone in which no day ends during a test."""
    return f"Etc/GMT{time.gmtime().tm_hour - 12:+}"


def answers(client, url):
    with suppress(httpx.TransportError):
        return client.get(url, timeout=5).is_success
    return False


def titled(title, processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # it ended after it was listed
            if title in " ".join(process.cmdline()):
                found.append(process)
    return found


def kill(processes):
    """All are stopped first, so that none can react to another's end."""
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(sent)


def post_head(size, path="/detect", version=1.1):
    """What a client on a bare socket sends before a body of `size` bytes."""
    return f"POST {path} HTTP/{version}\r\nHost: x\r\nContent-Length: {size}\r\n\r\n".encode()


def series(server, name):
    """Requests are summed over their models."""
    text = re.sub(r'model="[^"]*",(?=route=)', "", server.client.get("/metrics").text)
    return sum(map(float, re.findall(rf"^yoloserve_{re.escape(name)} (\S+)$", text, re.M)))


class Server:
    """A real `yoloserve serve`, for the length of a `with` block."""

    def __init__(self, *arguments, key=None, env=None, own_group=False, command=COMMAND):
        self.port = int(reserve_ports(1)[0])
        self.url, self.key = f"http://127.0.0.1:{self.port}", key
        self._command = [*command, "serve", "--port", str(self.port), *map(str, arguments)]
        self._env = {**os.environ, **(env or {}), **({"YOLOSERVE_API_KEY": key} if key else {})}
        self._group = 0 if own_group else None

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._env, process_group=self._group
            )
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        try:
            wait_until(lambda: self.url in self.log or self.process.poll() is not None, 900)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        self._folder.cleanup()

    def stop(self):
        self.client.close()
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def replicas(self):
        return titled("ServeReplica", self.processes())

    def detect(self, image, **query):
        return self.client.post("/detect", content=image, params=query)
